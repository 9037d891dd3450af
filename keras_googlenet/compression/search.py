"""Finds the smallest model within a budget that validation can vouch for."""

import dataclasses
import math

from keras_googlenet.compression import budget
from keras_googlenet.compression.candidates import Candidate, Judge, standing
from keras_googlenet.compression.cutting import Cutter
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization.quantizer import Quantizer
from keras_googlenet.compression.recovery.distillation import Teacher
from keras_googlenet.core.cost import PAPER_MACS
from keras_googlenet.core.errors import CheckError
from keras_googlenet.core.progress import logger
from keras_googlenet.graph.graph import Graph

# A network that is no larger than this, and fits, is left whole.
SMALL_NETWORK = 0.36 * PAPER_MACS
LEAST_SHARE = 0.1
RETRIES = 2


class Search:
    """Makes candidates, smallest first, each by the same steps: cut, train, quantize, measure."""

    def __init__(
        self, graph: Graph, judge: Judge, options: ExportOptions, reserved: int, epochs: int = 0
    ) -> None:
        """`reserved` MACs are left for the ending. The trained model had `epochs`, if known."""
        self.graph, self.judge, self.options = graph, judge, options
        self.full = graph.resized(budget.full_size(graph, options)).macs
        self.max_macs = min(options.mac_budget - reserved, self.full)
        # Half of the tolerance is left for the drift between one timing and the next.
        self._limit_ms = (options.max_latency_ms or math.inf) * (1 + budget.LATENCY_TOLERANCE) / 2
        self.rungs = [rung - reserved for rung in judge.task.recovery.rungs]
        self.cutter = Cutter(graph, judge.samples, options.seed)
        self.teacher = Teacher(graph, judge, options, epochs)
        self.quantizer = Quantizer(judge, self.teacher, options)
        self.candidates: list[Candidate] = []

    def run(self) -> Candidate:
        """Returns the chosen candidate in its final form, as it then is among `candidates`."""
        most = self._macs_for_latency() if self.options.max_latency_ms else self.max_macs
        least = LEAST_SHARE * self.full if self.full > SMALL_NETWORK else most
        for macs in [*(rung for rung in self.rungs if least < rung < most), most]:
            if self._try(macs, last=macs == most).risk <= self.options.allowed_drop:
                break
        for _ in range(RETRIES):  # Timing noise can put every candidate over the budget.
            nearest = min(self.candidates, key=self._excess)
            if self._excess(nearest) > 1:
                self._try(nearest.macs / self._excess(nearest) ** 2, last=True)
        if not (fitting := [each for each in self.candidates if self._excess(each) <= 1]):
            raise CheckError(
                f"No candidate came within the budget. The nearest has {nearest.macs:,} MACs and "
                f"takes {nearest.latency_ms:.2f} ms: raise the budget to that."
            )
        picked = min(fitting, key=lambda each: standing(each.total, each.cut))
        self.candidates.remove(picked)
        return self._add(self.quantizer.finish(picked), picked.cut)

    def _try(self, macs: float, last: bool) -> Candidate:
        graph, steps = self.cutter.cut(budget.size_for(self.graph, self.options, macs), macs)
        cut, teacher = max(0, 1 - graph.macs / self.full), self.teacher
        # After a light cut, or without labels, a larger candidate gains more than training.
        deep = cut > teacher.recovery.light_cut and (last or teacher.uses_labels)
        cornered = last and cut > 0 and self.options.is_tight
        trained = self._train(graph, steps, cut, last) if deep or cornered else None
        candidate = self._add(trained or self.quantizer.package(graph, steps), cut)
        logger.info("  New photos may lose up to %.1f points", 100 * max(candidate.risk, 0))
        return candidate

    def _train(
        self, graph: Graph, steps: tuple[str, ...], cut: float, last: bool
    ) -> Candidate | None:
        """Trains in rounds, while a gain like the last would bring it within the limit.

        No larger candidate follows the `last`, so that goes on unless it gets worse.
        """
        judge, allowed = self.judge, self.options.allowed_drop
        if not (count := self.teacher.steps(graph)):
            return None
        best, before = None, standing(judge.compare(judge.float_answers(graph)), cut)
        for turn in range(self.teacher.rounds if before.risk > allowed else 0):
            graph = self.teacher.distill(graph, count, turn)
            new = self.quantizer.package(graph, (*steps, f"trained for {(turn + 1) * count} steps"))
            if (after := standing(new.total, cut)) > before:
                break
            best, gain, before = new, before.risk - after.risk, after
            if not 0 < after.risk - allowed < (math.inf if last else gain):
                break
        return best

    def _add(self, new: Candidate, cut: float) -> Candidate:
        """Times all of them again, since a machine drifts by more than candidates differ."""
        every = [*self.candidates, dataclasses.replace(new, cut=cut)]
        times = budget.outwait(
            lambda: budget.measure_latencies(*(candidate.content for candidate in every)),
            lambda times: times[-1] / self._limit_ms,
        )
        self.candidates = [
            dataclasses.replace(c, latency_ms=ms) for c, ms in zip(every, times, strict=True)
        ]
        return self.candidates[-1]

    def _excess(self, candidate: Candidate) -> float:
        """Returns a candidate's cost as a share of the budget."""
        return max(candidate.macs / self.options.mac_budget, candidate.latency_ms / self._limit_ms)

    def _macs_for_latency(self) -> float:
        logger.info("Timing this machine")
        graph, options, limit_ms = self.graph, self.options, self.options.max_latency_ms
        assert limit_ms

        def latency_at(macs: float) -> float:
            planner = self.cutter.planner(budget.size_for(graph, options, macs))
            return budget.graph_latency(planner.apply(planner.plan(macs)), options.quantization)

        whole = self.cutter.base.resized(budget.full_size(graph, options))
        guess = whole.macs * limit_ms / budget.graph_latency(whole, options.quantization)
        if guess >= whole.macs:
            return self.max_macs
        return budget.macs_within(limit_ms, self.max_macs, latency_at, 0.9 * guess)
