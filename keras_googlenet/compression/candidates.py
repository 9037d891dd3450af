"""Makes candidates: smaller versions of a trained model, each converted, scored and timed."""

import dataclasses
import functools

import numpy as np

from keras_googlenet.compression.budget import measure_latencies
from keras_googlenet.compression.edits import lrn, sensitivity
from keras_googlenet.compression.edits.planning import Planner
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization import sparse_clusters, tfmot_jobs
from keras_googlenet.compression.quantization.equalization import equalize
from keras_googlenet.compression.quantization.weight_levels import round_to_int8
from keras_googlenet.compression.recovery.distillation import BATCH, Teacher
from keras_googlenet.compression.recovery.refitting import refit
from keras_googlenet.conversion.comparison import Comparison, compare
from keras_googlenet.conversion.predictors import KerasPredictor
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.progress import logger
from keras_googlenet.graph.nodes import Graph, build
from keras_googlenet.images.framing import Size
from keras_googlenet.inference.classifier import Classifier
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks.classification.evaluation import true_classes
from keras_googlenet.training.dataset import Dataset

REFIT_PHOTOS = 512
CALIBRATION_PHOTOS, MAX_CALIBRATION_PHOTOS = 64, 256
CLIP_PERCENTILES = (90, 50)
DISTILL_STEPS, TIGHT_DISTILL_STEPS, MAX_DISTILL_EPOCHS = 130, 200, 20
# Distillation cannot recover an expected drop above this.
HOPELESS_DROP = 0.03
TOOLKIT_BATCHES = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A model that could ship.

    Attributes:
        graph: The float graph, which ends in logits.
        content: Its `.tflite`.
        steps: What was done to the trained model.
        probabilities: The file's answers on the validation photos.
        comparison: Those against the trained model's.
        float_probabilities: The answers before anything was done for quantization.
    """

    graph: Graph
    content: bytes
    steps: tuple[str, ...]
    macs: int
    latency_ms: float
    probabilities: np.ndarray | None = None
    comparison: Comparison | None = None
    float_probabilities: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        graph: Graph,
        steps: tuple[str, ...],
        quantization: str,
        photos: np.ndarray | None = None,
    ) -> Candidate:
        content = convert(build(graph), quantization, photos)
        return cls(
            graph, content, steps, read_contents(content).cost.macs, measure_latencies(content)[0]
        )

    @property
    def expected_drop(self) -> float:
        return self.comparison.expected_drop if self.comparison else 0.0

    def is_acceptable(self, options: ExportOptions) -> bool:
        return (
            not options.bounds_total_drop
            or self.comparison is None
            or self.comparison.is_within(options.allowed_drop)
        )


class Workshop:
    """Holds what candidates share: the photos, and the trained model's answers and statistics."""

    def __init__(
        self, trained: Predictor, graph: Graph, data: Dataset, options: ExportOptions
    ) -> None:
        self.data, self.options = data, options
        if not data.splits["train"]:
            raise UsageError(
                f"{data.inspection.origin} has no train split, and test photos must not calibrate "
                "a model. Add a train folder."
            )
        # A stray class is refused now, not at the end.
        true_classes(data.splits["test"], trained.labels)
        # With one photo a class there is nothing to hold out.
        self.validation = data.splits["validation"] or data.splits["train"]
        self.truths = true_classes(self.validation, trained.labels)
        self.reference = self.score(trained)
        self.teacher = Teacher(graph, trained.labels, data, options)
        self._trained = graph
        self.photos = functools.cache(self._photos)
        self.planner = functools.cache(self._planner)
        self.score_graph = functools.lru_cache(4)(self._score_graph)

    @functools.cached_property
    def base(self) -> Graph:
        """The trained graph without LRN."""
        if not lrn.has_lrn(self._trained):
            return self._trained
        logger.info("Removing LRN")
        photos = self.photos(self._trained.size)
        return lrn.remove_lrn(self._trained, photos, seed=self.options.seed)

    def score(self, model: Predictor) -> np.ndarray:
        return np.array(list(self.data.probabilities(model, self.validation)))

    def _score_graph(self, graph: Graph) -> np.ndarray:
        return self.score(KerasPredictor(build(graph), UNNAMED))

    def make(self, size: Size, max_macs: float, last_resort: bool = True) -> Candidate | None:
        """Builds the best model that it can of this input size and cost.

        Returns:
            None if it is not the last resort, and has lost more than distillation can recover.
        """
        graph = self.base.resized(size)
        steps = ["LRN replaced"] * (self.base is not self._trained)
        steps += [f"input {size[0]}x{size[1]}"] * (size != self._trained.size)
        if graph.macs > max_macs:
            logger.info("Compressing to %.0f million MACs at %dx%d", max_macs / 1e6, *size)
            planner = self.planner(size)
            plan = planner.plan(max_macs)
            graph = refit(
                planner.apply(plan),
                graph,
                self.photos(size),
                planner.kept_channels(plan),
                self.options.seed,
            )
            steps += [f"{plan.pruned_share:.0%} of channels pruned"] * (plan.pruned_share > 0.005)
            steps += [f"{len(plan.ranks)} convolutions split"] * bool(plan.ranks)
        elif size == self._trained.size:
            return self.package(graph, tuple(steps))

        before = compare(self.reference, self.score_graph(graph), self.truths)
        if before.expected_drop > HOPELESS_DROP and not last_resort:
            logger.info("  Too much is lost: %s", before.describe())
            return None
        # Training costs minutes, and only adds noise to a model that has lost nothing. Without
        # labels it overfits the few photos, so a larger candidate is the better way out.
        slack, labelled = self.options.noise_drop, self.teacher.uses_labels
        lossy = before.expected_drop > slack and not before.is_as_good(slack)
        if lossy and (labelled or last_resort) and (count := self._distill_steps()):
            equalized = equalize(graph, self.photos(size)[:CALIBRATION_PHOTOS])
            distilled = self.teacher.distill(equalized, count)
            after = compare(self.reference, self.score_graph(distilled), self.truths)
            closer = labelled or after.divergence < before.divergence
            if closer and after.expected_drop < before.expected_drop:
                graph = distilled
                steps.append(f"distilled for {count} steps")
        return self.package(graph, tuple(steps))

    def package(self, graph: Graph, steps: tuple[str, ...]) -> Candidate:
        """Quantizes a graph, and tries tighter ranges if int8 costs it much."""
        wanted = self.score_graph(graph)
        if self.options.quantization != "int8":
            return self._convert(graph, steps, wanted)
        photos = self._calibration(graph.size)
        best = self._convert(equalize(graph, photos), steps, wanted)
        for percentile in CLIP_PERCENTILES:
            loss = self.quantization_loss(best)
            if loss.worst_drop <= self.options.noise_drop / 2:
                break
            logger.info("  Recalibrating, since int8 gives %s", loss.describe())
            step = f"ranges clipped at percentile {percentile}"
            clipped = self._convert(equalize(graph, photos, percentile), (*steps, step), wanted)
            if self.quantization_loss(clipped).divergence >= loss.divergence:
                break
            best = clipped
        return best

    def round_with_care(self, candidate: Candidate) -> Candidate:
        """Rounds the weights so that their errors cancel, if int8 changes the answers at all."""
        loss = self.quantization_loss(candidate)
        if loss.worst_drop <= self.options.noise_drop / 10:
            return candidate
        logger.info("Rounding the weights again, since int8 gives %s", loss.describe())
        photos = self._calibration(candidate.graph.size)
        graph = round_to_int8(candidate.graph, photos, self.options.seed)
        return self.closest(candidate, self._derive(candidate, graph, "rounding errors balanced"))

    def train_for_int8(self, candidate: Candidate) -> Candidate:
        logger.info("Quantization-aware training")
        lessons = self._lessons(candidate.graph)
        graph = tfmot_jobs.train_for_int8(candidate.graph, lessons, self.options)
        return self._derive(candidate, graph, "quantization-aware training")

    def shrink_download(self, candidate: Candidate) -> Candidate:
        """Zeroes and clusters weights as the options ask, then retrains if that comes closer."""
        options, graph = self.options, candidate.graph
        steps = [f"{options.sparsity:.0%} of weights zeroed"] if options.sparsity else []
        steps += [f"{options.clusters} weight clusters"] if options.clusters else []
        logger.info("Shrinking the download: %s", ", ".join(steps))
        smaller = sparse_clusters.constrain(
            graph, self.photos(graph.size), options.sparsity, options.clusters, options.seed
        )
        solved = self._derive(candidate, smaller, *steps)
        if options.distill_steps == 0 or tfmot_jobs.unsupported_layers(graph):
            return solved
        logger.info("  Retraining")
        trained = tfmot_jobs.train_constrained(smaller, self._lessons(graph), options)
        return self.closest(solved, self._derive(solved, trained, "retrained"))

    def closest(self, *candidates: Candidate) -> Candidate:
        """Returns the form of one float model that answers most like it, if that is allowed."""

        def rank(candidate: Candidate) -> tuple[bool, float]:
            loss = self.quantization_loss(candidate)
            within = loss.is_within(self.options.allowed_drop)
            return not (within and candidate.is_acceptable(self.options)), loss.divergence

        return min(candidates, key=rank)

    def quantization_loss(self, candidate: Candidate) -> Comparison:
        assert candidate.probabilities is not None and candidate.float_probabilities is not None
        return compare(candidate.float_probabilities, candidate.probabilities, self.truths)

    def _derive(self, candidate: Candidate, graph: Graph, *steps: str) -> Candidate:
        return self._convert(graph, (*candidate.steps, *steps), candidate.float_probabilities)

    def _lessons(self, graph: Graph) -> tfmot_jobs.Lessons:
        """Pairs views with the graph's own logits, so that training changes only what it must."""
        batches = min(TOOLKIT_BATCHES, max(1, self._distill_steps()))
        pixels = self.teacher.pixels(graph.size, batches)
        return pixels, build(graph).predict(pixels, verbose=0)

    def _calibration(self, size: Size) -> np.ndarray:
        """Some channels fire for one class alone, and are clipped if no photo shows it."""
        count = max(CALIBRATION_PHOTOS, 2 * self.reference.shape[1])
        return self.photos(size)[: min(count, MAX_CALIBRATION_PHOTOS)]

    def _convert(
        self, graph: Graph, steps: tuple[str, ...], wanted: np.ndarray | None
    ) -> Candidate:
        candidate = Candidate.of(
            graph, steps, self.options.quantization, self._calibration(graph.size)
        )
        answers = self.score(Classifier(candidate.content, UNNAMED))
        comparison = compare(self.reference, answers, self.truths)
        logger.info(
            "  %.0f million MACs, %.2f ms: %s",
            candidate.macs / 1e6,
            candidate.latency_ms,
            comparison.describe(),
        )
        return dataclasses.replace(
            candidate, probabilities=answers, comparison=comparison, float_probabilities=wanted
        )

    def _distill_steps(self) -> int:
        if self.options.distill_steps is not None:
            return self.options.distill_steps
        usual = TIGHT_DISTILL_STEPS if self.options.is_tight else DISTILL_STEPS
        return min(usual, -(-MAX_DISTILL_EPOCHS * len(self.data.splits["train"]) // BATCH))

    def _photos(self, size: Size) -> np.ndarray:
        # Time and memory go by pixels, so an input over 224x224 gets fewer photos.
        count = min(REFIT_PHOTOS, REFIT_PHOTOS * 224**2 // (size[0] * size[1]))
        photos = self.data.calibration_photos(count, size)
        return np.concatenate([photos, photos[: count - len(photos), :, ::-1]])

    def _planner(self, size: Size) -> Planner:
        graph, photos = self.base.resized(size), self.photos(size)
        sample = photos[: sensitivity.PHOTOS]
        return Planner(graph, sensitivity.measure(graph, sample, self.options.seed))
