"""Takes a model as the user has it to a graph on raw pixels, and proves that nothing changed."""

import dataclasses
import functools

import keras
import numpy as np

from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.conversion.predictors import KerasPredictor, answer_once
from keras_googlenet.core.errors import CheckError, UsageError
from keras_googlenet.core.labels import LabelSource
from keras_googlenet.core.pixels import COMMON_RANGES, RAW
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import PROBABILITIES, Hints, ModelSpec
from keras_googlenet.data.history import remembering
from keras_googlenet.graph.adapting import describe, on_photos
from keras_googlenet.graph.building import build
from keras_googlenet.graph.endings import ANSWER
from keras_googlenet.graph.graph import Graph
from keras_googlenet.graph.reading import read
from keras_googlenet.images.probes import draw_pictures
from keras_googlenet.models import catalog
from keras_googlenet.tasks import classifying, task_of
from keras_googlenet.training.dataset import Dataset

PROBES = 16
RANGE_PHOTOS = 128
# The mean over photos of the largest change in a probability that rounding explains.
FLOAT_TOLERANCE, HALF_TOLERANCE = 1e-3, 0.03


@dataclasses.dataclass(frozen=True)
class Source:
    """A model that is about to be compressed.

    Attributes:
        own_spec: That of the model itself.
        graph: The same function, from raw pixels to logits.
        whole: `graph` with the model's own ending.
        tolerance: How closely a float32 copy can follow the model.
        range_assumed: Whether nothing has confirmed that it takes pixels of 0-255.
    """

    model: keras.Model
    own_spec: ModelSpec
    graph: Graph
    whole: Graph
    tolerance: float
    range_assumed: bool

    @functools.cached_property
    def trained(self) -> KerasPredictor:
        return KerasPredictor(self.model, self.own_spec)

    def answers(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the model's own answers to a few photos."""
        return answer_once(self.model, self.own_spec, pixels)

    @property
    def is_guarded(self) -> bool:
        """Whether it is an earlier export that flattens its answer to an unfamiliar photo."""
        return len(self.whole.nodes) > len(self.graph.nodes) + 1

    @property
    def spec(self) -> ModelSpec:
        """The spec of what is exported."""
        return self.own_spec.replace(outputs=PROBABILITIES, pixel_range=RAW)


def open_source(
    model: keras.Model,
    data: Dataset | None,
    labels: LabelSource | None,
    options: ExportOptions,
    name: object = None,
) -> Source:
    """Settles a model's spec, and reads it.

    Args:
        model: As the user has it. It is not changed.
        data: The job's photos.
        labels: The class names, in place of the model's own.
        options: What else the user says about it.
        name: Its file. Only a model without one takes its labels from the data.

    Raises:
        CheckError: If the graph does not answer as the model does.
    """
    default = data.spec.replace(labels=() if name else data.labels, seen=None) if data else None
    fitted = data if data and not name and data.was_trained_on else None
    hints = Hints(
        labels, options.framing or (fitted.spec.framing if fitted else None), options.pixel_range
    )
    spec = describe(model, hints, name or "The model", options.image_size, default)
    if data and data.inspection.has_boxes and not spec.has_boxes and data.labelled("train"):
        raise UsageError(
            f"{data.inspection.origin} is labelled with boxes, and this model is a classifier. "
            "Give it class folders, or a folder of plain photos."
        )
    spec = spec.replace(mirror=spec.mirror and options.mirror and (not data or data.spec.mirror))
    if fitted:
        spec = spec.replace(seen=remembering(spec.seen, fitted.labelled("train")))
    assumed = spec.pixel_range == RAW and not (options.pixel_range or catalog.is_ours(model))
    if assumed and data and (photos := data.labelled("validation")):
        spec, assumed = _fitting_range(model, data.for_model(spec), len(photos))
    given = read(on_photos(model, spec))
    graph = folding.simplify(given, spec)
    whole = task_of(spec).ending(graph)
    if guard := tuple(node for node in given.nodes if node.name.startswith(ANSWER)):
        whole = graph.with_nodes(graph.nodes + guard)
    half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in model._flatten_layers())
    scales = any(node.kind.__name__ in folding.SCALING for node in given.nodes)
    source = Source(
        model,
        spec,
        graph,
        whole,
        HALF_TOLERANCE if half else FLOAT_TOLERANCE,
        assumed and not scales,
    )
    photos = data.typical(PROBES) if data else []
    pixels = data.for_model(spec).pixels(photos, spec.size) if data and photos else None
    _require_same(source, draw_pictures(PROBES, spec.size) if pixels is None else pixels)
    return source


def _require_same(source: Source, pixels: np.ndarray) -> None:
    copy = answer_once(build(source.whole), source.spec, pixels)
    gap = task_of(source.spec).gap(source.answers(pixels), copy)
    if not gap <= source.tolerance:
        raise CheckError(
            f"A copy of the model gives other answers: its scores differ by {gap:.2g}. "
            "Remove any layer that is random at inference, or that keeps state outside its "
            "weights and its `get_config`."
        )


def _fitting_range(model: keras.Model, data: Dataset, count: int) -> tuple[ModelSpec, bool]:
    """Returns the spec with the range that fits the labels, and whether that is still a guess."""
    task = classifying(data.spec, "--pixel-range")
    photos = data.labelled("validation")[:: count // RANGE_PHOTOS + 1]
    photos += [p for p in data.typical(max(RANGE_PHOTOS - len(photos), 0)) if p.labels is not None]
    specs = [data.spec.replace(pixel_range=name) for name in COMMON_RANGES]
    answers = {spec: data.answers(KerasPredictor(model, spec), photos) for spec in specs}
    marks = data.marks(photos)
    # Smoothed, since pixels that are far too large also give sure answers.
    loss = {
        spec: task.log_loss(0.98 * marks + 0.02 * marks.mean(), answers[spec]).mean()
        for spec in specs
    }
    change = {spec: task.compare(answers[spec], answers[specs[0]], marks) for spec in specs}
    better = [spec for spec in specs if change[spec].drop > 2 * change[spec].error]
    if not better:
        skill, _, luck = task.evaluation(specs[0], photos, marks, answers[specs[0]]).skill()
        return specs[0], skill <= luck
    # Of those that are about as accurate, the one that the model knows fits the labels best.
    most = max(change[spec].drop for spec in better)
    best = min((s for s in better if change[s].drop > most - change[s].error), key=loss.__getitem__)
    logger.warning("The labels show that the model takes --pixel-range %s", best.pixel_range)
    return best, False
