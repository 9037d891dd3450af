"""Chooses every layer's width and rank, to lose the least for a given cost."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from keras import layers

from keras_googlenet.compression.edits import low_rank, pruning, sensitivity
from keras_googlenet.graph.channels import readers
from keras_googlenet.graph.graph import Graph

STEP = 8
MAX_SHRINK = 8  # A layer keeps at least an eighth of its channels.
# XNNPACK's int8 times, in MACs, from timing single operators on x86. Its kernels read channels in
# blocks, and pay to requantize each output, and for each value that is pooled or copied.
INPUT_BLOCK = 8
OUTPUT_COST, POOL_COST, COPY_COST = 45, 55, 20


@dataclasses.dataclass(frozen=True)
class Plan:
    """The output channels of each prunable layer, and the rank of each layer to split."""

    widths: Mapping[str, int]
    ranks: Mapping[str, int]
    macs: int
    pruned_share: float


class Planner:
    """Plans and makes smaller versions of a graph, from its layers' statistics."""

    def __init__(self, graph: Graph, statistics: Mapping[str, sensitivity.Sensitivity]) -> None:
        self.graph, self.statistics = graph, statistics
        self._readers = readers(graph, for_removal=True)
        self.readers = {
            name: [reader.name for reader in found if graph[reader.name].is_affine]
            for name, found in self._readers.items()
            if name in self.statistics
        }
        self.rankings = {
            name: pruning.rank_channels(self.statistics[name]) for name in self.readers
        }
        self.factors = {
            name: low_rank.factor(
                graph[name], statistics.column_covariance, statistics.linear_gradient
            )
            for name, statistics in self.statistics.items()
            if statistics.column_covariance is not None
        }
        self.layers = [node.name for node in graph.nodes if node.is_affine]
        self.sources = {
            layer: [
                name for name, found in self.readers.items() for reader in found if reader == layer
            ]
            for layer in self.layers
        }
        self.full_widths = {name: graph[name].width for name in self.layers}
        self.passing_costs = {name: _passing_cost(graph, name) for name in self.rankings}
        self.other_macs = graph.macs - self._macs(self.full_widths, {})

    def plan(self, max_macs: float) -> Plan:
        """Returns the plan that loses least within `max_macs`, or the smallest if none fits."""
        low, high = -40.0, 20.0  # The logarithm of the loss that one unit of time is worth.
        best = self._plan_at(math.exp(high))
        for _ in range(16):
            middle = (low + high) / 2
            plan = self._plan_at(math.exp(middle))
            if plan.macs <= max_macs:
                best, high = plan, middle
            else:
                low = middle
        return best

    def kept_channels(self, plan: Plan) -> dict[str, np.ndarray]:
        return {
            name: np.sort(self.rankings[name].order[:width]) for name, width in plan.widths.items()
        }

    def apply(self, plan: Plan) -> Graph:
        """Prunes first, so that no rank is spent on channels that go."""
        kept = self.kept_channels(plan)
        graph = pruning.prune(self.graph, kept, self.statistics)
        inputs = {name: np.ones(self.graph[name].kernel.shape[-2], bool) for name in plan.ranks}
        for name, channels in kept.items():
            for reader, offset in self._readers[name]:
                if reader in inputs:
                    inputs[reader][
                        offset + np.setdiff1d(np.arange(self.full_widths[name]), channels)
                    ] = False
        factors = {}
        for name, mask in inputs.items():
            statistics, rows = self.statistics[name], np.tile(mask, graph[name].kernel.shape[0])
            assert statistics.column_covariance is not None
            outputs = kept.get(name, np.arange(graph[name].width))
            factors[name] = low_rank.factor(
                graph[name],
                statistics.column_covariance[np.ix_(rows, rows)],
                statistics.linear_gradient[np.ix_(outputs, outputs)],
            )
        return low_rank.split(graph, plan.ranks, factors)

    def _plan_at(self, price: float) -> Plan:
        """Minimises loss + price x time, one layer's choice at a time."""
        widths: dict[str, np.ndarray | int] = dict(self.full_widths)
        ranks: dict[str, np.ndarray | int] = dict.fromkeys(self.factors, 0)  # 0: not split.
        for _ in range(3):
            for name, factors in self.factors.items():
                options = np.arange(0, len(factors.losses), STEP)
                losses = np.where(options > 0, factors.losses[options], 0)
                time = self._cost(name, widths, {name: options}, timed=True)
                ranks[name] = int(options[np.argmin(losses + price * time)])
            for name, ranking in self.rankings.items():
                full = self.full_widths[name]
                least = STEP * -(-full // (STEP * MAX_SHRINK))
                options = np.append(np.arange(least, full, STEP), full)
                widths[name] = options
                touched = (name, *self.readers[name])
                time = options * self.passing_costs[name]
                time += sum(self._cost(n, widths, ranks, timed=True) for n in touched)
                widths[name] = int(options[np.argmin(ranking.losses[options] + price * time)])
        return Plan(
            {name: int(widths[name]) for name in self.rankings},
            {name: int(rank) for name, rank in ranks.items() if rank},
            self._macs(widths, ranks) + self.other_macs,
            1 - float(sum(widths.values())) / sum(self.full_widths.values()),
        )

    def _macs(
        self, widths: Mapping[str, np.ndarray | int], ranks: Mapping[str, np.ndarray | int]
    ) -> int:
        return int(sum(self._cost(name, widths, ranks, timed=False) for name in self.layers))

    def _cost(
        self,
        name: str,
        widths: Mapping[str, np.ndarray | int],
        ranks: Mapping[str, np.ndarray | int],
        timed: bool,
    ) -> np.ndarray:
        """Returns a layer's MACs, or its time in MACs. One width or rank may be an array."""
        node, shapes = self.graph[name], self.graph.shapes

        def convolution(
            positions: int, taps: int, inputs: np.ndarray | int, outputs: np.ndarray | int
        ) -> np.ndarray:
            if not timed:
                return np.asarray(positions * outputs * taps * inputs)
            each = taps * -(-inputs // INPUT_BLOCK) * INPUT_BLOCK + OUTPUT_COST
            return np.asarray(positions * outputs * each)

        *window, inputs, _ = node.kernel.shape
        inputs = inputs - sum(
            self.full_widths[source] - widths[source] for source in self.sources[name]
        )
        positions = math.prod(shapes[name][:-1])
        whole = convolution(positions, math.prod(window), inputs, widths[name])
        if name not in ranks:
            return whole
        rank = ranks[name]
        first = convolution(shapes[name][0] * shapes[node.inputs[0]][1], window[0], inputs, rank)
        return np.where(
            rank > 0, first + convolution(positions, window[1], rank, widths[name]), whole
        )


def _passing_cost(graph: Graph, name: str) -> int:
    """Returns the time that one of a layer's channels takes on its way to the next layers."""
    return sum(
        math.prod(graph.shapes[node.name][:-1])
        * (POOL_COST if node.kind is layers.MaxPooling2D else COPY_COST)
        + _passing_cost(graph, node.name)
        for node in graph.consumers(name)
        if not node.is_affine
    )
