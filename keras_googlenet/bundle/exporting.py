"""Writes a bundle: everything is staged and verified, and only then published."""

import dataclasses
import gc
from pathlib import Path
from typing import Any

import keras

from keras_googlenet.bundle import measuring, verification
from keras_googlenet.bundle.locating import KERAS_ENDINGS
from keras_googlenet.compression.budget import require_consent
from keras_googlenet.compression.compressing import compress_source
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.source import Source, open_source
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.conversion.samples import write_samples
from keras_googlenet.conversion.saved_model import write_saved_model
from keras_googlenet.core import ownership, workspace
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike, plain_path, write_json
from keras_googlenet.core.labels import LABELS_FILE, Labels, LabelSource, format_labels
from keras_googlenet.core.progress import logger
from keras_googlenet.core.workspace import KERAS_FILE, TFLITE_FILE, TRAINED_FILE
from keras_googlenet.data.history import remembering
from keras_googlenet.graph.reading import read
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.models import bvlc, pretrained
from keras_googlenet.models.catalog import NETWORKS
from keras_googlenet.models.googlenet import GoogLeNet
from keras_googlenet.models.storage import attach_spec, carried_spec, load_model, save_model
from keras_googlenet.report.page import render_page
from keras_googlenet.report.records import Report
from keras_googlenet.serving.configs import write_configs
from keras_googlenet.training.dataset import Dataset, open_data, origin_of
from keras_googlenet.training.records import TrainingRecord, training_record
from keras_googlenet.training.runs import as_trained


def export(
    model: keras.Model | PathLike,
    out: PathLike,
    data: Dataset | PathLike | None = None,
    options: ExportOptions | None = None,
    *,
    labels: LabelSource | None = None,
    data_dir: PathLike | None = None,
    **fields: Any,
) -> Report:
    """Compresses a model to its budget, verifies it, and writes a bundle.

    Args:
        model: A Keras image classifier, its `.keras` or `.h5` file, a bundle folder, `"imagenet"`,
            BVLC's `.onnx` file, or the name of a network that has ImageNet weights.
        out: The bundle's folder. An earlier export there stays, under `serving/`.
        data: Photos to calibrate, distil and check with. Labels are optional, and may be any
            subset of the model's. A `test` split is scored for the report and decides nothing.
        options: The settings as one record.
        labels: The class names, or a file of them. The default is the model's own, or, for a model
            in memory, those of `data`.
        data_dir: Where TFDS keeps its sets.
        **fields: Those of `ExportOptions`, such as `max_macs` or `quantization`.

    Raises:
        UsageError: If an argument is wrong, or the budget cannot be reached.
        CheckError: If the result fails a check. Earlier results in `out` are left as they were.
    """
    options = dataclasses.replace(options or ExportOptions(), **fields)
    with ownership.claim(out, ownership.EXPORTS, origin_of(data)) as claim:
        name, record = None, None
        if not isinstance(model, keras.Model):
            name, (model, record) = model, _open(model, options if data is not None else None)
        photos = None if data is None else open_data(data, data_dir)
        if record and (spec := carried_spec(model)):
            # Format 1 keeps these in the training's settings alone.
            photos = as_trained(photos, record.settings) if photos else None
            if photos and photos.inspection.fingerprint == record.settings["data"]:
                spec = spec.replace(seen=remembering(spec.seen, photos.labelled("train")))
            mirror = spec.mirror and record.settings["augmentation"]["flip"]
            attach_spec(model, spec.replace(mirror=mirror))
        source = open_source(model, photos, labels, options, name)
        own = claim.folder / TRAINED_FILE
        in_place = bool(name) and pretrained.in_bundle(str(name)).resolve() == own.resolve()
        return export_into(claim, source, photos, options, record, in_place)


def _open(
    model: PathLike, compression: ExportOptions | None
) -> tuple[keras.Model, TrainingRecord | None]:
    """Returns the model, and the record of its training if that lies beside it."""
    if bvlc.is_caffe(model):
        return GoogLeNet(weights=model), None
    if (name := str(model)) in NETWORKS and not Path(model).exists():
        if compression:
            require_consent(name, read(NETWORKS[name].build(weights=None)), compression)
        return NETWORKS[name].build(weights="imagenet"), None
    path = pretrained.in_bundle(model)
    if path.suffix.lower() not in KERAS_ENDINGS or not path.exists():
        raise UsageError(
            f"Found no model to export at {path}. Expected a .keras or .h5 file, a bundle folder, "
            "imagenet, or BVLC's .onnx file."
        )
    return load_model(path), training_record(path)


def export_into(
    claim: ownership.Claim,
    source: Source,
    data: Dataset | None,
    options: ExportOptions,
    training: TrainingRecord | None,
    in_place: bool,
) -> Report:
    """Exports into a claimed folder. `in_place` says that the model is its `trained.keras`."""
    staging = claim.staging
    names = [*[TRAINED_FILE] * (not in_place), *ownership.EXPORTED_FILES]
    if not in_place:
        save_model(source.model, staging / TRAINED_FILE, source.own_spec)
    if not (claim.folder / TRAINED_FILE).exists():  # Whatever follows, the training is not lost.
        claim.publish([names.pop(0)])
    version, serving = next_version(claim)

    epochs, students = len(training.history) if training else 0, claim.folder / ownership.STUDENTS
    compression = compress_source(source, data, options, epochs, students)
    logger.info("Verifying")
    content = add_metadata(
        compression.chosen.content, compression.spec, source.model.name, str(version)
    )
    stage_model(claim, serving, content, compression.spec.labels)
    written = verification.Written(source, compression, options, staging / TFLITE_FILE)
    checks = verification.require_passed(written.check(trained_here=training is not None))
    write_samples(LiteModel(content), staging / workspace.SAMPLES_FOLDER)
    gc.collect()  # Converters and traced graphs are cycles, of gigabytes for a large network.
    with plain_path(staging / serving) as plain:
        write_saved_model(written.model, compression.spec, plain)
    gc.collect()
    save_model(written.model, staging / KERAS_FILE, compression.spec)
    checks += verification.require_passed([written.check_saved_model(staging / serving)])

    report = measuring.build_report(written, version, checks, training)
    write_configs(claim.folder)
    publish(claim, report, data, [*names, serving])
    return report


def next_version(claim: ownership.Claim) -> tuple[int, str]:
    """Returns the next export's number, and its folder in the bundle."""
    version = 1 + max(workspace.list_versions(claim.folder / workspace.SERVING_FOLDER), default=0)
    return version, f"{workspace.SERVING_FOLDER}/{version}"


def stage_model(claim: ownership.Claim, serving: str, content: bytes, labels: Labels) -> None:
    (claim.staging / serving).mkdir(parents=True)
    for folder in (claim.staging, claim.staging / serving):
        (folder / TFLITE_FILE).write_bytes(content)
        (folder / LABELS_FILE).write_bytes(format_labels(labels))


def publish(claim: ownership.Claim, report: Report, data: Dataset | None, names: list[str]) -> None:
    """Adds the report to the staged files. A server takes a version at once, so name that last."""
    write_json(claim.staging / workspace.REPORT_FILE, report.to_json())
    page = render_page(report, data.inspection if data else None)
    (claim.staging / workspace.PAGE_FILE).write_text(page, "utf-8", "backslashreplace")
    claim.publish(names)
