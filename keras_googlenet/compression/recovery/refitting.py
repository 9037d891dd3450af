"""Refits a rewritten graph to the original, one layer at a time, by least squares.

Each layer is fitted on what the rewritten layers before it really give, so it also corrects their
errors. That takes seconds and no labels, and does most of what hours of training would.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import scipy.linalg
import tensorflow as tf

from keras_googlenet.graph.graph import INPUT, Graph, Node

BATCH = 32
SAMPLES = 16_000
POSITIONS = 75_000
MIN_PHOTOS = 64
MAX_INPUTS = 5000
RELU_ROUNDS = 5
HELD_OUT = 0.2
LIMIT_RIDGE = 0.3

# Takes a kernel, (inputs, outputs), to the best one of some kind. The second argument is the Gram
# matrix of the inputs, or None if there are too many.
Limit = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def refit(
    graph: Graph,
    original: Graph,
    photos: np.ndarray,
    kept: Mapping[str, np.ndarray],
    seed: int = 0,
    limits: Mapping[str, Limit] | None = None,
) -> Graph:
    """Fits each layer of `graph` to the layer of the same name in `original`.

    Args:
        graph: The rewritten graph.
        original: The graph to imitate, at the same input size.
        photos: uint8 pixels, (count, height, width, 3).
        kept: For each pruned layer, which of the original's channels it has.
        seed: Chooses the positions that are sampled.
        limits: For some layers, what to do to the fitted kernel before later layers are fitted.
    """
    student, teacher = _Walk(graph, photos), _Walk(original, photos)
    for index, node in enumerate(graph.nodes):
        limit = (limits or {}).get(node.name)
        if (
            node.is_affine
            and node.name in original.by_name
            and node.kernel[..., 0].size <= MAX_INPUTS
        ):
            # A large map gives many samples a photo. A small one needs all photos, and can afford
            # them.
            positions = math.prod(graph.shapes[node.name][:-1])
            count = min(len(photos), max(MIN_PHOTOS, POSITIONS // positions))
            share = -(-SAMPLES * BATCH // count)
            model, channels = original[node.name], kept.get(node.name, slice(None))
            patches = _sample_patches(
                node, student.inputs_of(node.name, count), share, seed + index
            )
            seen = _sample_patches(model, teacher.inputs_of(node.name, count), share, seed + index)
            wanted = (
                seen @ model.kernel[..., channels].reshape(-1, node.width) + model.bias[channels]
            )
            student.nodes[index] = _solve(node, patches, wanted, limit)
        elif limit:
            kernel = limit(node.kernel.reshape(-1, node.width), None)
            student.nodes[index] = node.with_weights(kernel.reshape(node.kernel.shape), node.bias)
    return graph.with_nodes(student.nodes)


class _Walk:
    """Takes batches through a graph only as far as is asked, holding only the maps still needed."""

    def __init__(self, graph: Graph, photos: np.ndarray) -> None:
        self.nodes = list(graph.nodes)
        self._last_use = {
            name: index for index, node in enumerate(graph.nodes) for name in node.inputs
        }
        self._maps: list[dict[str, Any]] = [
            {INPUT: photos[i : i + BATCH]} for i in range(0, len(photos), BATCH)
        ]
        self._done = [0] * len(self._maps)
        self._layers: dict[int, Any] = {}

    def inputs_of(self, name: str, photos: int) -> Iterator[np.ndarray]:
        """Yields batches of a node's input. The nodes before it must have their final weights."""
        goal = [node.name for node in self.nodes].index(name)
        for batch, maps in enumerate(self._maps[: -(-photos // BATCH)]):
            for index in range(self._done[batch], goal):
                self._run(index, maps)
            self._done[batch] = goal
            yield np.asarray(maps[self.nodes[goal].inputs[0]], np.float32)

    def _run(self, index: int, maps: dict[str, Any]) -> None:
        node = self.nodes[index]
        sources = [
            tf.cast(maps[name], tf.float32) if name == INPUT else maps[name] for name in node.inputs
        ]
        if index not in self._layers:
            self._layers[index] = layer = node.create()
            if node.weights:
                node.call(layer, [keras.KerasTensor(source.shape) for source in sources])
            node.load(layer)
        maps[node.name] = node.call(self._layers[index], sources)
        for name in {name for name in node.inputs if self._last_use[name] == index}:
            del maps[name]


def _sample_patches(node: Node, batches: Iterator[np.ndarray], count: int, seed: int) -> np.ndarray:
    """Returns what a layer sees at up to `count` of each batch's outputs, one row each."""
    random = np.random.default_rng(seed)
    rows = []
    for maps in batches:
        if node.kernel.ndim == 2:
            rows.append(maps.reshape(-1, maps.shape[-1]))
            continue
        window, strides = node.kernel.shape[:2], node.config["strides"]
        if node.config["padding"] == "same" and window != (1, 1):
            sides = zip(maps.shape[1:3], window, strides, strict=True)
            extra = [max(0, k - (side % stride or stride)) for side, k, stride in sides]
            maps = np.pad(maps, [(0, 0), *((e // 2, e - e // 2) for e in extra), (0, 0)])
        views = np.lib.stride_tricks.sliding_window_view(maps, window, (1, 2))
        views = views[:, :: strides[0], :: strides[1]].transpose(0, 1, 2, 4, 5, 3)
        total = int(np.prod(views.shape[:3]))
        chosen = random.choice(total, min(count, total), replace=False)
        rows.append(views[np.unravel_index(chosen, views.shape[:3])].reshape(len(chosen), -1))
    return np.concatenate(rows)


def _solve(node: Node, patches: np.ndarray, wanted: np.ndarray, limit: Limit | None) -> Node:
    """Fits a layer, unless the fit is worse on held-out photos, and then applies its limit."""
    centre = patches.mean(0)
    patches = patches - centre
    kernel = node.kernel.reshape(len(centre), -1)
    level = centre @ kernel + node.bias
    cut = len(patches) - int(HELD_OUT * len(patches))
    gram = (patches[:cut].T @ patches[:cut]).astype(float)
    helps = _fit_helps(patches, patches @ kernel + level, wanted, gram, cut, node.is_rectified)
    if not helps and not limit:
        return node
    gram += patches[cut:].T @ patches[cut:]
    if helps:
        kernel, level = _fit(patches, wanted, gram, kernel, node.is_rectified)
    if limit:
        kernel = limit(kernel, gram + np.diag(LIMIT_RIDGE * _ridge(gram, len(patches))))
    return node.with_weights(kernel.reshape(node.kernel.shape), level - centre @ kernel)


def _fit(
    patches: np.ndarray, wanted: np.ndarray, gram: np.ndarray, present: np.ndarray, rectified: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression towards the present kernel. Returns the kernel and the mean output."""
    ridge = _ridge(gram, len(patches))
    inverse = scipy.linalg.inv(gram + np.diag(ridge), assume_a="pos").astype(np.float32)
    prior = ridge[:, None].astype(np.float32) * present
    kernel, level = inverse @ (patches.T @ wanted + prior), wanted.mean(0)
    if rectified:
        # Where the ReLU is off, any negative value is right: stop spending the fit on those.
        ceiling = np.maximum(wanted, 0)
        floor = np.where(wanted > 0, wanted, np.float32(-np.inf))
        ahead = kernel, level
        for step in range(RELU_ROUNDS):
            target = np.clip(patches @ ahead[0] + ahead[1], floor, ceiling)
            new = inverse @ (patches.T @ target + prior), target.mean(0)
            momentum = (step + 1) / (step + 3)
            ahead = new[0] + momentum * (new[0] - kernel), new[1] + momentum * (new[1] - level)
            kernel, level = new
    return kernel, level


def _fit_helps(
    patches: np.ndarray,
    given: np.ndarray,
    wanted: np.ndarray,
    gram: np.ndarray,
    cut: int,
    rectified: bool,
) -> bool:
    """Whether a fit to the rows before `cut`, whose Gram matrix this is, improves the rest."""
    missing = (wanted - given)[:cut]
    factor = scipy.linalg.cho_factor(gram + np.diag(_ridge(gram, cut)))
    change = scipy.linalg.cho_solve(factor, patches[:cut].T @ missing).astype(np.float32)
    floor = 0 if rectified else -np.inf
    before, after = (
        np.square(outputs.clip(floor) - wanted[cut:].clip(floor)).sum()
        for outputs in (given[cut:], given[cut:] + patches[cut:] @ change + missing.mean(0))
    )
    return bool(after <= before)


def _ridge(gram: np.ndarray, samples: int) -> np.ndarray:
    """With few samples for each unknown, the present weights count for more."""
    return len(gram) / samples * (gram.diagonal() + 0.1 * gram.diagonal().mean()) + 1e-12
