"""Finds the fastest model within a budget that is as accurate as the best one, up to noise."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from keras_googlenet.compression import budget
from keras_googlenet.compression.candidates import Candidate, Judge
from keras_googlenet.compression.cutting import Cutter
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization.quantizer import Quantizer
from keras_googlenet.compression.recovery.distillation import Teacher
from keras_googlenet.core.cost import PAPER_MACS
from keras_googlenet.core.errors import CheckError
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import Size
from keras_googlenet.graph.graph import Graph
from keras_googlenet.tasks.comparison import Comparison

# Shares of the network's MACs to try when the budget leaves room, smallest first.
LADDER = (0.36, 0.5, 0.7, 0.85, 1.0)
# With fewer validation photos than this, nothing could show what a smaller model loses.
MIN_VALIDATION = 100
# A tight budget is first met half by the input size and half by thinner layers. If that loses
# accuracy, a larger input with still thinner layers is tried.
SHARES_AT_SIZE = (0.55, 0.3)
SHRINK = 0.7
# Each step below the budget risks a loss that only a larger validation set would show.
VALIDATION_FOR_STEPS = (MIN_VALIDATION, 1000, 2000)
# Below the budget, layers get thinner before the input shrinks again, which costs more accuracy.
SHRINK_SHARE = 0.39
LATENCY_TOLERANCE = 1.1


type Compare = Callable[[np.ndarray, np.ndarray], Comparison]


class Search:
    """Makes candidates, each by the same steps: edit, recover, quantize and measure."""

    def __init__(self, graph: Graph, judge: Judge, options: ExportOptions, max_macs: float) -> None:
        self.graph, self.judge, self.options, self.max_macs = graph, judge, options, max_macs
        self.cutter = Cutter(graph, judge.samples, options.seed)
        self.teacher = Teacher(graph, judge, options)
        self.quantizer = Quantizer(judge, self.teacher, options)
        self.candidates: list[Candidate] = []

    def run(self) -> Candidate:
        """Returns the chosen candidate in its final form, as it then is among `candidates`."""
        options, size = self.options, budget.full_size(self.graph, self.options)
        full = self.graph.resized(size).macs
        most = min(self.max_macs, full)
        if options.max_latency_ms is not None:
            most = self._macs_for_latency(options.max_latency_ms, most)
        if most < LADDER[0] * full:
            self._descend(most)
        else:
            self._climb(size, full, most)
        picked = self._best()
        if (final := self.quantizer.finish(picked)) is picked:
            return picked
        self.candidates.remove(picked)
        return self._add(final)

    def _try(self, size: Size, macs: float, last_resort: bool = True) -> Candidate | None:
        """Returns None if it is not the last resort, and is too far off to be worth finishing."""
        graph, steps = self.cutter.cut(size, macs)
        if graph is not self.cutter.base:
            if (recovered := self.teacher.recover(graph, last_resort)) is None:
                return None
            steps += (f"distilled for {self.teacher.steps} steps",) * (recovered is not graph)
            graph = recovered
        return self._add(self.quantizer.package(graph, steps))

    def _add(self, new: Candidate) -> Candidate:
        """Times all of them again, since a machine drifts by more than candidates differ."""
        every = [*self.candidates, new]
        times = budget.measure_latencies(*(candidate.content for candidate in every))
        self.candidates = [
            dataclasses.replace(c, latency_ms=ms) for c, ms in zip(every, times, strict=True)
        ]
        return self.candidates[-1]

    def _best(self) -> Candidate:
        return choose(self.candidates, self.judge.compare, self.options)

    def _climb(self, size: Size, full: float, most: float) -> None:
        """Starts well under the budget, and goes larger until nothing is lost."""
        # A network that is small to begin with is left whole if it fits.
        verifiable = len(self.judge.photos) >= MIN_VALIDATION
        shares = LADDER if verifiable and full > LADDER[0] * PAPER_MACS else LADDER[-1:]
        rungs = sorted({min(share * full, most) for share in shares})
        while rungs:
            new = self._try(size, rungs.pop(0), last_resort=not rungs)
            if new is None:  # So far off that the next rung will not do either.
                rungs = rungs[1:] or rungs
            elif new.total.is_as_good(self.options.noise_drop) and _is_safe(new, self.options):
                break  # As good as the trained model, so no larger one can be better.
        self._add_one_that_fits()

    def _descend(self, most: float) -> None:
        """Starts at the budget, and goes smaller for as long as that costs nothing."""
        shares: dict[Size, float] = {}
        for share in SHARES_AT_SIZE:
            if (size := budget.size_for(self.graph, self.options, most, share)) not in shares:
                shares[size] = share
                self._try(size, most)
                if self.candidates[-1].total.is_as_good(self.options.noise_drop / 2):
                    break
        self._add_one_that_fits()
        closest = min(self.candidates, key=lambda candidate: candidate.total.expected_drop)
        share = min(shares[closest.graph.size], SHRINK_SHARE)
        for _ in range(sum(len(self.judge.photos) >= count for count in VALIDATION_FOR_STEPS)):
            most *= SHRINK
            new = self._try(budget.size_for(self.graph, self.options, most, share), most)
            if self._best() is not new:
                break

    def _add_one_that_fits(self) -> None:
        """Adds smaller candidates if all have missed the budget, as timing noise can make them."""
        options = self.options
        for _ in range(2):
            if not any(_fits(candidate, options) for candidate in self.candidates):
                last = min(self.candidates, key=lambda candidate: candidate.latency_ms)
                slow = last.latency_ms / (options.max_latency_ms or np.inf)
                self._try(
                    last.graph.size, last.macs / max(last.macs / options.mac_budget, slow) ** 2
                )

    def _macs_for_latency(self, limit_ms: float, most: float) -> float:
        logger.info("Timing this machine")
        graph, options = self.graph, self.options

        def latency_at(macs: float) -> float:
            planner = self.cutter.planner(budget.size_for(graph, options, macs, SHARES_AT_SIZE[0]))
            return budget.graph_latency(planner.apply(planner.plan(macs)), options.quantization)

        whole = self.cutter.base.resized(budget.full_size(graph, options))
        guess = whole.macs * limit_ms / budget.graph_latency(whole, options.quantization)
        if guess >= whole.macs:
            return most
        return budget.macs_within(limit_ms, most, latency_at, 0.9 * guess)


def choose(candidates: Sequence[Candidate], compare: Compare, options: ExportOptions) -> Candidate:
    """Returns the fastest candidate within the budget that is within noise of the best one."""
    fitting = [candidate for candidate in candidates if _fits(candidate, options)]
    if not fitting:
        nearest = min(candidates, key=lambda candidate: candidate.latency_ms)
        raise CheckError(
            f"No candidate came within the budget. The fastest has {nearest.macs:,} MACs and takes "
            f"{nearest.latency_ms:.2f} ms: raise the budget to that."
        )
    fitting = [c for c in fitting if c.is_acceptable(options)] or fitting
    fitting = [c for c in fitting if _is_safe(c, options)] or [
        min(fitting, key=lambda c: c.total.divergence)
    ]
    best = min(fitting, key=lambda c: (c.total.drop, c.total.expected_drop))

    def is_as_good(candidate: Candidate) -> bool:
        assert best.answers is not None and candidate.answers is not None
        change, slack = compare(candidate.answers, best.answers), options.noise_drop
        # Wins and losses can cancel by luck, but straying far from the trained model is never luck.
        faithful = candidate.total.regret - best.total.regret <= slack
        return faithful and (change.is_as_good(slack / 2) or not change.has_labels)

    return min(filter(is_as_good, fitting), key=lambda c: c.latency_ms)


def _fits(candidate: Candidate, options: ExportOptions) -> bool:
    # Half of the tolerance is left for the drift between this timing and the next.
    limit = (options.max_latency_ms or np.inf) * (1 + LATENCY_TOLERANCE) / 2
    return candidate.macs <= options.mac_budget and candidate.latency_ms <= limit


def _is_safe(candidate: Candidate, options: ExportOptions) -> bool:
    """Where validation cannot show every class, the allowed drop must cover the worst case."""
    shown = candidate.total.shows_every_class or not options.bounds_total_drop
    return shown or candidate.total.worst_drop <= options.allowed_drop
