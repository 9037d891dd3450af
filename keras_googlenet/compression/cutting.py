"""Applies the edits that bring a trained graph to an input size and a cost."""

import functools

from keras_googlenet.compression.budget import KEPT_SHARE
from keras_googlenet.compression.edits import lrn, sensitivity
from keras_googlenet.compression.edits.planning import Plan, Planner
from keras_googlenet.compression.edits.striding import stem_pools, stride, unpadded
from keras_googlenet.compression.recovery.refitting import refit
from keras_googlenet.compression.recovery.stem import STEPS, fit_stem
from keras_googlenet.compression.samples import Samples
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import Size
from keras_googlenet.graph.graph import Graph, Node


class Cutter:
    """Holds what all cuts of one graph share: its form without LRN, and its layers' statistics."""

    def __init__(self, trained: Graph, samples: Samples, seed: int, full_macs: int) -> None:
        """`full_macs` are the trained graph's at the largest input that the export may have."""
        self.trained, self._samples, self._seed = trained, samples, seed
        self._full_macs = full_macs
        self.planner = functools.cache(self._planner)

    @functools.cached_property
    def base(self) -> Graph:
        if not lrn.has_lrn(self.trained):
            return self.trained
        logger.info("Removing LRN")
        photos = self._samples.photos(self.trained.size)
        return lrn.remove_lrn(self.trained, photos, seed=self._seed, kept=self._samples.kept)

    def source(self, macs: float) -> Graph:
        """Returns the graph from which one of so many MACs is cut."""
        return self.base if macs >= KEPT_SHARE * self._full_macs else self._strided

    def cut(self, size: Size, max_macs: float) -> tuple[Graph, tuple[str, ...]]:
        """Returns the graph, and in words what was done to it."""
        source = self.source(max_macs)
        graph = source.resized(size)
        steps = ["LRN replaced"] * (self.base is not self.trained)
        steps += ["stem strided"] * (source is not self.base)
        steps += [f"input {size[0]}x{size[1]}"] * (size != self.trained.size)
        if graph.macs > max_macs:
            logger.info("Compressing to %.0f million MACs at %dx%d", max_macs / 1e6, *size)
            planner = self.planner(source, size)
            plan = planner.plan(max_macs)
            graph = self._refitted(planner, plan, strided=source is not self.base)
            steps += [f"{plan.pruned_share:.0%} of channels pruned"] * (plan.pruned_share > 0.005)
            steps += [f"{len(plan.ranks)} convolutions split"] * bool(plan.ranks)
        return graph, tuple(steps)

    def _refitted(self, planner: Planner, plan: Plan, strided: bool) -> Graph:
        graph, kept = planner.apply(plan), planner.kept_channels(plan)
        photos = self._samples.photos(graph.size)
        if not strided:
            return refit(graph, planner.graph, photos, kept, self._seed)
        # Later layers learn from the graph that still pools, and so make up for the strides.
        stem = refit(graph.until(*self._pools[-1].inputs), planner.graph, photos, kept, self._seed)
        pooled = unpadded(self.base).resized(graph.size)
        return refit(
            graph.update(*stem.nodes), pooled, photos, kept, self._seed, settled=stem.by_name
        )

    @functools.cached_property
    def _pools(self) -> list[Node]:
        return stem_pools(self.base, self._samples.data.task.recovery.frozen)

    @functools.cached_property
    def _strided(self) -> Graph:
        samples = self._samples
        if not (pools := self._pools):
            return self.base
        logger.info("Taking the pools out of the stem")
        pooled, photos = unpadded(self.base), samples.photos(self.trained.size)
        strided = stride(pooled, pools)
        return fit_stem(strided, pooled, pools[-1].name, photos, STEPS, self._seed, samples.kept)

    def _planner(self, source: Graph, size: Size) -> Planner:
        graph, task = source.resized(size), self._samples.data.task
        if size != self.trained.size:  # Its answers change anyway, and it will be trained.
            graph = unpadded(graph)
        photos = self._samples.photos(size)
        return Planner(graph, sensitivity.measure(graph, task, photos, self._seed))
