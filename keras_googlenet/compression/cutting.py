"""Applies the edits that bring a trained graph to an input size and a cost."""

import functools

from keras import layers

from keras_googlenet.compression.edits import lrn, sensitivity
from keras_googlenet.compression.edits.planning import Planner
from keras_googlenet.compression.recovery.refitting import refit
from keras_googlenet.compression.samples import Samples
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import Size
from keras_googlenet.graph.graph import Graph


class Cutter:
    """Holds what all cuts of one graph share: its form without LRN, and its layers' statistics."""

    def __init__(self, trained: Graph, samples: Samples, seed: int) -> None:
        self.trained, self._samples, self._seed = trained, samples, seed
        self.planner = functools.cache(self._planner)

    @functools.cached_property
    def base(self) -> Graph:
        if not lrn.has_lrn(self.trained):
            return self.trained
        logger.info("Removing LRN")
        photos = self._samples.photos(self.trained.size)
        return lrn.remove_lrn(self.trained, photos, seed=self._seed, kept=self._samples.kept)

    def cut(self, size: Size, max_macs: float) -> tuple[Graph, tuple[str, ...]]:
        """Returns the graph, and in words what was done to it."""
        graph = self.base.resized(size)
        steps = ["LRN replaced"] * (self.base is not self.trained)
        steps += [f"input {size[0]}x{size[1]}"] * (size != self.trained.size)
        if graph.macs > max_macs:
            logger.info("Compressing to %.0f million MACs at %dx%d", max_macs / 1e6, *size)
            planner, photos = self.planner(size), self._samples.photos(size)
            plan = planner.plan(max_macs)
            kept = planner.kept_channels(plan)
            graph = refit(planner.apply(plan), planner.graph, photos, kept, self._seed)
            steps += [f"{plan.pruned_share:.0%} of channels pruned"] * (plan.pruned_share > 0.005)
            steps += [f"{len(plan.ranks)} convolutions split"] * bool(plan.ranks)
        return graph, tuple(steps)

    def _planner(self, size: Size) -> Planner:
        graph, task = self.base.resized(size), self._samples.data.task
        if size != self.trained.size:  # Its answers change anyway, and it will be trained.
            graph = unpadded(graph)
        photos = self._samples.photos(size)
        return Planner(graph, sensitivity.measure(graph, task, photos, self._seed))


def unpadded(graph: Graph) -> Graph:
    """Removes the padding before the first convolution, which takes longer than that does."""
    first = next((node for node in graph.nodes if node.weights), graph.output)
    source = graph.by_name.get(first.inputs[0])
    is_padding = source and source.kind is layers.ZeroPadding2D
    alone = is_padding and len(graph.consumers(first.inputs[0])) == 1
    return graph.bypass(first.inputs[0]) if alone else graph
