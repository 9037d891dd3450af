"""Takes a trained model to the `.tflite` that will ship."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np
from threadpoolctl import threadpool_limits

from keras_googlenet import __version__
from keras_googlenet.compression import budget, calibration
from keras_googlenet.compression.candidates import Candidate, Judge
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.samples import Samples
from keras_googlenet.compression.search import Search
from keras_googlenet.compression.source import Source, open_source
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.conversion.predictors import KerasPredictor
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import name_for
from keras_googlenet.core.labels import LabelSource
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.data.history import remembering
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph
from keras_googlenet.models.storage import attach_spec
from keras_googlenet.tasks import task_of
from keras_googlenet.tasks.classification.confidence import guard_macs
from keras_googlenet.training.dataset import Dataset


@dataclasses.dataclass(frozen=True)
class Compression:
    """The result of `compress`.

    Attributes:
        chosen: The candidate to ship. Its `content` is the `.tflite`.
        candidates: All that were measured, the chosen one in its final form.
        whole: The chosen float graph, from raw pixels to probabilities.
        spec: What that and the `.tflite` take and give.
        judge: Holds the validation photos, if there was data.
        calibrated: Whether it was calibrated, and flattens its answer to an unfamiliar photo.
        bounds_total_drop: Whether `chosen.comparison` is held to the allowed drop as well.
    """

    chosen: Candidate
    candidates: tuple[Candidate, ...]
    whole: Graph
    spec: ModelSpec
    judge: Judge | None = None
    calibrated: bool = False
    bounds_total_drop: bool = False

    @property
    def model(self) -> keras.Model:
        """The chosen float model, in stock Keras layers."""
        model = build(self.whole)
        attach_spec(model, self.spec)
        return model


def compress(
    model: keras.Model,
    data: Dataset | None = None,
    options: ExportOptions | None = None,
    *,
    labels: LabelSource | None = None,
    **fields: Any,
) -> Compression:
    """Strips, folds, compresses and quantizes a trained model to fit a budget. It writes nothing.

    Args:
        model: An image classifier, or our detector. It is not changed.
        data: Its `train` split calibrates and distils, and `validation` decides. Labels are
            optional. Without data, the model is only rewritten in ways that are exact.
        options: The settings as one record.
        labels: The class names, or a file of them. The default is the model's own, else the data's.
        **fields: Those of `ExportOptions`, such as `max_macs` or `max_latency_ms`.

    Raises:
        UsageError: If the budget cannot be reached, or the options need data.
        CheckError: If no candidate came within the budget.
    """
    options = dataclasses.replace(options or ExportOptions(), **fields)
    return compress_source(open_source(model, data, labels, options), data, options)


def compress_source(
    source: Source,
    data: Dataset | None,
    options: ExportOptions,
    epochs: int = 0,
    students: Path | None = None,
) -> Compression:
    """`students` is a folder that keeps what is trained here, for a later export."""
    graph = source.graph
    options.require_suited(source.spec)
    if data is None:
        _require_data_free(graph, options)
        size = budget.full_size(graph, options)
        whole, spec = source.whole.resized(size), source.spec.replace(size=size)
        guarded = (
            source.is_guarded
            and size == graph.size
            and not (options.framing or options.calibrate is False)
        )
        if source.is_guarded and not guarded:  # It holds only for the views that it was fitted on.
            whole = task_of(spec).ending(graph.resized(size))
            spec = spec.replace(thresholds=())
        chosen = Candidate.of(graph.resized(size), convert(whole, options.quantization), (), spec)
        return Compression(chosen, (chosen,), whole, spec, calibrated=guarded)

    data, trained = data.for_model(source.spec.replace(thresholds=())), source.trained
    samples = Samples(data, students and students / _origin(graph, data, options.seed))
    calibrated = calibration.is_wanted(source, data, options)
    reserved = guard_macs(graph) if calibrated else 0
    budget.require_reachable(graph, options, reserved)
    if source.is_guarded:  # Its ending was fitted to channels that are about to change.
        trained = KerasPredictor(build(data.task.ending(graph)), data.spec)
    judge = Judge(trained, samples, options.quantization)
    search = Search(graph, judge, options, reserved, epochs)
    # NumPy's and SciPy's threads spin while they wait, which is five times as slow beside any work.
    with threadpool_limits(1, "blas"):
        found = chosen = search.run()
    whole, spec = judge.task.ending(found.graph), data.spec.replace(size=found.graph.size)
    if calibrated:
        chosen, whole, spec = calibration.calibrate(found, judge)
    elif spec.has_boxes and found.total.has_labels and found.answers is not None:
        spec = spec.replace(thresholds=judge.task.thresholds(found.answers, judge.marks))
        chosen = dataclasses.replace(found, content=add_metadata(found.content, spec))
    resized = budget.full_size(graph, options) != graph.size
    return Compression(
        chosen,
        tuple(chosen if candidate is found else candidate for candidate in search.candidates),
        whole,
        spec
        if spec.seen is None
        else spec.replace(seen=remembering(spec.seen, data.splits["train"])),
        judge,
        calibrated,
        options.bounds_total_drop and not (resized and options.max_accuracy_drop is None),
    )


def _origin(graph: Graph, data: Dataset, seed: int) -> str:
    """Names all that a student depends on, but for its shapes and steps."""
    settings = __version__, data.inspection.fingerprint, data.spec.replace(seen=None), seed
    weights = (np.ascontiguousarray(w).data for node in graph.nodes for w in node.weights)
    return name_for(repr(settings), *weights)


def _require_data_free(graph: Graph, options: ExportOptions) -> None:
    fix = "Pass --data with a few hundred typical photos; they need no labels."
    if options.quantization == "int8":
        raise UsageError(
            f"int8 needs photos, to learn each layer's range. {fix} Or choose --quantization "
            "float16, dynamic or float32."
        )
    if options.sparsity or options.clusters:
        raise UsageError(f"--sparsity and --clusters refit the model, which needs photos. {fix}")
    if options.calibrate:
        raise UsageError("--calibrate needs labelled photos. Pass --data.")
    graph, limit_ms = graph.resized(budget.full_size(graph, options)), options.max_latency_ms
    slow = limit_ms and budget.graph_latency(graph, options.quantization, limit_ms) > limit_ms
    if slow or (options.max_macs and graph.macs > options.max_macs):
        raise UsageError(
            f"The model, with {graph.macs:,} MACs, is over the budget, and compressing it needs "
            f"photos. {fix}"
        )
