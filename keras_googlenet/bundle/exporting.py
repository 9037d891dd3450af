"""Writes a bundle: everything is staged and verified, and only then moved into place."""

import dataclasses
import itertools
import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_googlenet.bundle import measuring, verification
from keras_googlenet.compression.budget import require_consent
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization.layer_noise import rounding_errors
from keras_googlenet.compression.search import class_names, compress
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.conversion.samples import write_samples
from keras_googlenet.conversion.saved_model import EXTRA_FOLDER, write_saved_model
from keras_googlenet.core import workspace
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import write_json
from keras_googlenet.core.labels import (
    LABELS_FILE,
    Labels,
    LabelSource,
    format_labels,
    resolve_labels,
)
from keras_googlenet.core.progress import logger
from keras_googlenet.core.workspace import (
    KERAS_FILE,
    PAGE_FILE,
    REPORT_FILE,
    SAMPLES_FOLDER,
    TFLITE_FILE,
    TRAINED_FILE,
)
from keras_googlenet.data.sources import PathLike
from keras_googlenet.graph.channels import has_only_fast_layers
from keras_googlenet.graph.nodes import read
from keras_googlenet.inference.classifier import Classifier
from keras_googlenet.models import bvlc
from keras_googlenet.models.auxiliary import main_output
from keras_googlenet.models.catalog import NETWORKS
from keras_googlenet.models.googlenet import GoogLeNet
from keras_googlenet.models.storage import load_model, model_labels, save_model
from keras_googlenet.report.page import render_page
from keras_googlenet.report.records import Report
from keras_googlenet.serving.configs import write_configs
from keras_googlenet.training.dataset import Dataset, load_dataset
from keras_googlenet.training.fitting import training_record

STAGING_FOLDER = ".staging"


def export(
    model: keras.Model | PathLike,
    out: PathLike,
    data: Dataset | PathLike | None = None,
    *,
    labels: LabelSource | None = None,
    data_dir: PathLike | None = None,
    training: dict[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Compresses a model to its budget, verifies it, and writes a bundle.

    Args:
        model: A Keras model on raw RGB pixels, a `.keras` file, a bundle folder, `"imagenet"`,
            BVLC's `.onnx` file, or the name of a network that has ImageNet weights.
        out: The bundle's folder. An earlier export there stays, under `serving/`.
        data: Photos to calibrate, distil and check with. Labels are optional, and may be any
            subset of the model's. A `test` split is scored for the report and decides nothing.
        labels: The class names, or a file of them. The default is the model's own, or, for a model
            in memory, those of `data`.
        data_dir: Where TFDS keeps its sets.
        training: The settings and history to put in the report.
        **options: The fields of `ExportOptions`, such as `max_macs` or `quantization`.

    Raises:
        UsageError: If an argument is wrong, or the budget cannot be reached.
        CheckError: If the result fails a check. Earlier results in `out` are left as they were.
    """
    settings = ExportOptions(**options)
    if data is not None:
        workspace.require_apart(out, data.inspection.origin if isinstance(data, Dataset) else data)
    if not isinstance(model, keras.Model):
        name, (model, record) = model, _open(model, settings if data is not None else None)
        training = training or record
        # A file's classes may be in any order, so folder names are no guide to them.
        labels = resolve_labels(labels, model_labels(model), main_output(model).shape[-1], name)
    with workspace.locked(out) as folder:
        _require_ours(folder)
        if data is not None and not isinstance(data, Dataset):
            data = load_dataset(data, data_dir=data_dir)
        staging = folder / STAGING_FOLDER
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            names = class_names(model, data, labels)
            save_model(model, staging / TRAINED_FILE, names)
            if not (folder / TRAINED_FILE).exists():  # Whatever follows, the training is not lost.
                workspace.install_trained(staging / TRAINED_FILE, folder)
            report = _stage(model, names, data, settings, staging, _next_version(folder), training)
            _publish(staging, folder, report.version)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return report


def _open(
    model: PathLike, compression: ExportOptions | None
) -> tuple[keras.Model, dict[str, Any] | None]:
    """Returns the model, and the record of its training if that lies beside it."""
    if bvlc.is_caffe(model):
        return GoogLeNet(weights=model), None
    if (name := str(model)) in NETWORKS and not Path(model).exists():
        if compression:
            require_consent(name, read(NETWORKS[name].build(weights=None)), compression)
        return NETWORKS[name].build(weights="imagenet"), None
    workspace.require_readable(Path(model))
    path = Path(model, TRAINED_FILE) if Path(model).is_dir() else Path(model)
    if path.suffix != ".keras" or not path.exists():
        raise UsageError(
            f"Found no model to export at {path}. Expected a .keras file, a bundle folder, "
            "imagenet, or BVLC's .onnx file."
        )
    return load_model(path), training_record(path)


def _require_ours(folder: Path) -> None:
    """Refuses to replace files that we did not write, such as a user's own model.keras."""
    if (folder / REPORT_FILE).exists():
        workspace.read_versioned(folder / REPORT_FILE)
    elif _next_version(folder) == 1:
        for name in (KERAS_FILE, TFLITE_FILE, LABELS_FILE, PAGE_FILE, SAMPLES_FOLDER):
            if (folder / name).exists():
                raise UsageError(
                    f"The export would replace {folder / name}, which is not part of a bundle. "
                    "Choose another --out."
                )


def _next_version(folder: Path) -> int:
    return 1 + max(workspace.list_versions(folder / workspace.SERVING_FOLDER), default=0)


def _stage(
    model: keras.Model,
    labels: Labels,
    data: Dataset | None,
    options: ExportOptions,
    staging: Path,
    version: int,
    training: dict[str, Any] | None,
) -> Report:
    compression = compress(model, data, labels=labels, **dataclasses.asdict(options))
    graph = compression.chosen.graph
    logger.info("Verifying")
    (staging / TFLITE_FILE).write_bytes(
        add_metadata(compression.chosen.content, labels, model.name, str(version))
    )
    (staging / LABELS_FILE).write_bytes(format_labels(labels))
    content = (staging / TFLITE_FILE).read_bytes()
    photos = (
        data.calibration_photos(16, graph.size)
        if data
        else np.random.default_rng(0).integers(256, size=(4, *graph.size, 3), dtype=np.uint8)
    )
    rounding = rounding_errors(graph, photos) if options.quantization == "int8" else {}
    latency = measuring.latency(staging / TFLITE_FILE)
    checks = verification.verify(
        content, compression, options, latency["p50_ms"], rounding, not has_only_fast_layers(graph)
    )
    kept = "The trained model is kept." if training else ""
    verification.require_passed(checks, kept)

    write_samples(Classifier(content), staging / SAMPLES_FOLDER)
    exported, serving = compression.model, staging / workspace.SERVING_FOLDER
    save_model(exported, staging / KERAS_FILE, labels)
    write_saved_model(exported, labels, serving)
    shutil.copyfile(staging / TFLITE_FILE, serving / TFLITE_FILE)
    for place in (serving, serving / EXTRA_FOLDER):
        shutil.copyfile(staging / LABELS_FILE, place / LABELS_FILE)
    checks.append(verification.verify_saved_model(exported, serving, photos))
    verification.require_passed(checks, kept)

    report = measuring.build_report(
        model, compression, content, data, options, version, checks, latency, rounding, training
    )
    write_json(staging / REPORT_FILE, report.to_json())
    page = render_page(report, itertools.chain(*data.splits.values()) if data else ())
    (staging / PAGE_FILE).write_text(page, "utf-8", "backslashreplace")
    return report


def _publish(staging: Path, folder: Path, version: int) -> None:
    (folder / workspace.SERVING_FOLDER).mkdir(exist_ok=True)
    (staging / workspace.SERVING_FOLDER).rename(folder / workspace.SERVING_FOLDER / str(version))
    workspace.install_trained(staging / TRAINED_FILE, folder)
    write_configs(folder)
    (folder / SAMPLES_FOLDER).mkdir(exist_ok=True)
    for sample in (staging / SAMPLES_FOLDER).iterdir():
        sample.replace(folder / SAMPLES_FOLDER / sample.name)
    for name in (KERAS_FILE, LABELS_FILE, TFLITE_FILE, PAGE_FILE, REPORT_FILE):
        (staging / name).replace(folder / name)
