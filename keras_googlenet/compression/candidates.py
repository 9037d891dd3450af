"""Converts, scores and times the models that the search makes."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from keras_googlenet.compression.budget import measure_latencies
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.samples import Samples
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.conversion.predictors import KerasPredictor
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks.comparison import Comparison
from keras_googlenet.tasks.evaluation import Evaluation, group_numbers


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A model that could ship.

    Attributes:
        graph: The float graph, which ends in logits.
        content: Its `.tflite`.
        steps: What was done to the trained model.
        answers: The file's probabilities for the validation photos.
        comparison: Those against the trained model's.
        float_answers: The probabilities before anything was done for quantization.
        quantization: The file's against those.
        cut: The share of the trained model's MACs that it has lost.
    """

    graph: Graph
    content: bytes
    steps: tuple[str, ...]
    macs: int
    latency_ms: float
    answers: np.ndarray | None = None
    comparison: Comparison | None = None
    float_answers: np.ndarray | None = None
    quantization: Comparison | None = None
    cut: float = 0.0

    @classmethod
    def of(cls, graph: Graph, content: bytes, steps: tuple[str, ...], spec: ModelSpec) -> Candidate:
        content = add_metadata(content, spec)
        macs = read_contents(content).cost.macs
        return cls(graph, content, steps, macs, measure_latencies(content)[0])

    @property
    def total(self) -> Comparison:
        """`comparison`, where there was data."""
        assert self.comparison
        return self.comparison

    @property
    def rounding(self) -> Comparison:
        """`quantization`, likewise."""
        assert self.quantization
        return self.quantization

    @property
    def risk(self) -> float:
        return risk(self.total, self.cut)

    def is_acceptable(self, options: ExportOptions) -> bool:
        return not options.bounds_total_drop or self.total.is_within(options.allowed_drop)


def risk(comparison: Comparison, cut: float) -> float:
    """Returns what a model may lose on new photos, if this share of it has been cut away.

    However well a few photos go, the next might not. That counts as half a photo, times the cut.
    """
    return min(1, comparison.most_drop + cut / (2 * comparison.count))


class Standing(NamedTuple):
    """Orders models, best first. All that have lost a class have the same risk."""

    risk: float
    expected_drop: float


def standing(comparison: Comparison, cut: float) -> Standing:
    return Standing(risk(comparison, cut), comparison.expected_drop)


class Judge:
    """Holds the validation photos, and the trained model's answers to them."""

    def __init__(self, trained: Predictor, samples: Samples, quantization: str) -> None:
        self.samples, self.data, self.quantization = samples, samples.data, quantization
        self.task = self.data.task
        self.data.marks(self.data.splits["test"])  # A stray class is refused now, not at the end.
        # With one photo a class there is nothing to hold out.
        self.photos = self.data.splits["validation"] or self.data.splits["train"]
        self.marks = self.data.marks(self.photos)
        self.reference = self.data.answers(trained, self.photos)
        self.float_answers = functools.lru_cache(4)(self._float_answers)

    def compare(self, answers: np.ndarray, reference: np.ndarray | None = None) -> Comparison:
        """Compares answers with others, or with the trained model's."""
        reference = self.reference if reference is None else reference
        return self.task.compare(reference, answers, self.marks, group_numbers(self.photos))

    def evaluation(self, answers: np.ndarray | None) -> Evaluation:
        assert answers is not None
        return self.task.evaluation(self.data.spec, self.photos, self.marks, answers, "validation")

    def measure(self, graph: Graph, steps: tuple[str, ...], wanted: np.ndarray) -> Candidate:
        """Converts and scores a graph. `wanted` is what quantization should leave."""
        photos = self.samples.calibration(graph.size)
        content = convert(self.task.ending(graph), self.quantization, photos)
        candidate = Candidate.of(graph, content, steps, self.data.spec)
        answers = self.data.answers(LiteModel(candidate.content), self.photos)
        comparison = self.compare(answers)
        figures = candidate.macs / 1e6, candidate.latency_ms, comparison.describe()
        logger.info("  %.0f million MACs, %.2f ms: %s", *figures)
        return dataclasses.replace(
            candidate,
            answers=answers,
            comparison=comparison,
            float_answers=wanted,
            quantization=self.compare(answers, wanted),
        )

    def _float_answers(self, graph: Graph) -> np.ndarray:
        model = build(self.task.ending(graph))
        spec = self.data.spec.replace(size=graph.size)
        return self.data.answers(KerasPredictor(model, spec), self.photos)
