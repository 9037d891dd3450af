"""Takes a float graph to the file that answers most like it."""

import dataclasses

from keras_googlenet.compression.candidates import Candidate, Judge
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization import sparse_clusters, tfmot_jobs
from keras_googlenet.compression.quantization.equalization import equalize
from keras_googlenet.compression.quantization.weight_levels import round_to_int8
from keras_googlenet.compression.recovery.distillation import Teacher
from keras_googlenet.core.progress import logger
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph

CLIP_PERCENTILES = (90, 50)
# Rounding that costs less is not worth another conversion.
SLIGHT_DROP = 0.005
LESSON_BATCHES = 32


@dataclasses.dataclass(frozen=True)
class Quantizer:
    judge: Judge
    teacher: Teacher
    options: ExportOptions

    def package(self, graph: Graph, steps: tuple[str, ...]) -> Candidate:
        """Quantizes a graph, and tries tighter ranges if int8 costs it much."""
        judge, wanted = self.judge, self.judge.float_answers(graph)
        if self.options.quantization != "int8":
            return judge.measure(graph, steps, wanted)
        photos = judge.samples.calibration(graph.size)
        best = judge.measure(equalize(graph, photos), steps, wanted)
        for percentile in CLIP_PERCENTILES:
            if best.rounding.worst_drop <= SLIGHT_DROP:
                break
            logger.info("  Recalibrating, since int8 gives %s", best.rounding.describe())
            step = f"ranges clipped at percentile {percentile}"
            clipped = judge.measure(equalize(graph, photos, percentile), (*steps, step), wanted)
            if clipped.rounding.divergence >= best.rounding.divergence:
                break
            best = clipped
        return best

    def finish(self, candidate: Candidate) -> Candidate:
        """Does to the chosen candidate what is too slow to do to all of them."""
        options = self.options
        if options.qat:
            candidate = self._train_for_int8(candidate)
        if options.sparsity or options.clusters:
            return self._shrink_download(candidate)
        if options.qat or options.quantization != "int8":
            return candidate
        best = self._round_with_care(candidate)
        tipped_over = best.rounding.drop > 0 and not best.is_acceptable(options)
        too_lossy = tipped_over or not best.rounding.is_within(options.allowed_drop)
        if not too_lossy or tfmot_jobs.unsupported_layers(candidate.graph):
            return best
        logger.info("int8 loses too much: %s", best.rounding.describe())
        return closest(options, best, self._train_for_int8(candidate))

    def _round_with_care(self, candidate: Candidate) -> Candidate:
        """Rounds the weights so that their errors cancel, if int8 changes the answers at all."""
        if candidate.rounding.worst_drop <= SLIGHT_DROP / 5:
            return candidate
        logger.info(
            "Rounding the weights again, since int8 gives %s", candidate.rounding.describe()
        )
        photos = self.judge.samples.calibration(candidate.graph.size)
        graph = round_to_int8(candidate.graph, photos, self.options.seed)
        rounded = self._derive(candidate, graph, "rounding errors balanced")
        return closest(self.options, candidate, rounded)

    def _train_for_int8(self, candidate: Candidate) -> Candidate:
        logger.info("Quantization-aware training")
        graph = candidate.graph
        photos = self.judge.samples.calibration(graph.size)
        graph = tfmot_jobs.train_for_int8(graph, self._lessons(graph), photos, self.options)
        return self._derive(candidate, graph, "quantization-aware training")

    def _shrink_download(self, candidate: Candidate) -> Candidate:
        """Zeroes and clusters weights as the options ask, then retrains if that comes closer."""
        options, graph = self.options, candidate.graph
        steps = [f"{options.sparsity:.0%} of weights zeroed"] if options.sparsity else []
        steps += [f"{options.clusters} weight clusters"] if options.clusters else []
        logger.info("Shrinking the download: %s", ", ".join(steps))
        photos = self.judge.samples.photos(graph.size)
        smaller = sparse_clusters.constrain(graph, self.judge.task, photos, options)
        solved = self._derive(candidate, smaller, *steps)
        if options.distill_steps == 0 or tfmot_jobs.unsupported_layers(graph):
            return solved
        logger.info("  Retraining")
        trained = tfmot_jobs.train_constrained(smaller, self._lessons(graph), options)
        return closest(options, solved, self._derive(solved, trained, "retrained"))

    def _derive(self, candidate: Candidate, graph: Graph, *steps: str) -> Candidate:
        assert candidate.float_answers is not None
        return self.judge.measure(graph, (*candidate.steps, *steps), candidate.float_answers)

    def _lessons(self, graph: Graph) -> tfmot_jobs.Lessons:
        """Pairs views with the graph's own logits, so that training changes only what it must."""
        pixels = self.teacher.pixels(graph.size, LESSON_BATCHES)
        logits = build(graph).predict(pixels, verbose=0)
        return tfmot_jobs.Lessons(self.judge.data.spec.task, pixels, logits)


def closest(options: ExportOptions, *candidates: Candidate) -> Candidate:
    """Returns the form of one float model that answers most like it, if that is allowed."""

    def rank(candidate: Candidate) -> tuple[bool, float]:
        within = candidate.rounding.is_within(options.allowed_drop)
        return not (within and candidate.is_acceptable(options)), candidate.rounding.divergence

    return min(candidates, key=rank)
