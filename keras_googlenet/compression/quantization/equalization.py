"""Prepares activations for int8, which gives all of a tensor's channels one shared range."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy.fft
from keras import layers

from keras_googlenet.compression.edits.low_rank import root
from keras_googlenet.graph.building import build
from keras_googlenet.graph.channels import is_tanh, readers, scale_inputs
from keras_googlenet.graph.graph import Graph

BATCH = 8
TOP = 6.0
# Evening channels out entirely would only move the imbalance into the readers' weights. A
# split convolution's first half is the exception: its weightiest channels have the least range.
STRENGTHS = {"relu": 0.5, "linear": 1.0}


def layer_outputs(
    graph: Graph, names: Sequence[str], photos: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the named nodes' outputs, a few photos at a time."""
    if names:
        model = build(dataclasses.replace(graph.until(*names), heads=tuple(names)))
        for start in range(0, len(photos), BATCH):
            yield from model.predict_on_batch(photos[start : start + BATCH]).items()


def rescale_channels(graph: Graph, scales: Mapping[str, np.ndarray]) -> Graph:
    """Multiplies layers' channels by positive factors that their readers divide out. Exact."""
    found = readers(graph)
    for name, scale in scales.items():
        graph = scale_inputs(graph.update(graph[name].scaled(scale)), found[name], 1 / scale)
    return graph


def equalize(graph: Graph, photos: np.ndarray, percentile: float = 100) -> Graph:
    """Evens out the ranges of each layer's channels, and of the branches of a concatenation.

    Args:
        graph: The graph.
        photos: uint8 pixels that show the ranges.
        percentile: At 100 the pass is exact. Below, each ReLU is clipped where this percentage of
            the photos peak, which spends the 256 levels on common values and not on outliers.
    """
    graph = _spread_stem(graph, photos[: 2 * BATCH])
    names = [name for name in readers(graph) if graph[name].activation in STRENGTHS]
    peaks: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for name, maps in layer_outputs(graph, names, photos):
        peaks[name].append(np.abs(maps).reshape(len(maps), -1, maps.shape[-1]).max(1))
    scales = {}
    for name in names:
        peak = np.concatenate(peaks[name]) + 1e-12
        scale = np.maximum(peak.max(0), 0.02 * peak.max()) ** -STRENGTHS[graph[name].activation]
        limit = np.percentile((peak * scale).max(1), percentile)
        scales[name] = scale * TOP / max(limit, 0.1 * (peak * scale).max())
    graph = rescale_channels(graph, scales)
    clipped = [n.name for n in graph.nodes if n.is_affine and _feeds_only_tanh(graph, n.name)]
    clipped += names if percentile < 100 else []
    # ReLU6 is fused into the convolution, so this clip costs nothing.
    return graph.update(
        *(graph[n].configure(activation="relu6") for n in clipped if graph[n].activation == "relu")
    )


def _spread_stem(graph: Graph, photos: np.ndarray) -> Graph:
    """Mixes the channels between the halves of a split first convolution. Exact.

    One of them would carry most of the photo, too coarsely. Afterwards all carry equal parts.
    """
    first = next((node for node in graph.nodes if node.is_affine), graph.output)
    found = graph.consumers(first.name)
    if first.activation != "linear" or len(found) != 1 or not found[0].is_affine:
        return graph
    (second,), width = found, first.width
    maps = np.concatenate([maps for _, maps in layer_outputs(graph, [first.name], photos)])
    rows = maps.reshape(-1, width).astype(float)
    spread = root(rows.T @ rows).T
    effects = spread @ np.moveaxis(second.kernel, -2, 0).reshape(width, -1)
    directions, worth, _ = np.linalg.svd(root(effects @ effects.T))
    mix = np.linalg.solve(spread, directions * worth**0.5)
    mix = scipy.fft.dct(mix / np.linalg.norm(mix, 2), 4, norm="ortho")
    return graph.update(
        first.with_weights(first.kernel @ mix, first.bias @ mix),
        second.with_weights(np.linalg.inv(mix) @ second.kernel, second.bias),
    )


def _feeds_only_tanh(graph: Graph, name: str) -> bool:
    """A tanh is flat past 6, so any levels that are spent there are wasted."""
    consumers = graph.consumers(name)
    return bool(consumers) and all(
        is_tanh(node) or (node.kind is layers.MaxPooling2D and _feeds_only_tanh(graph, node.name))
        for node in consumers
    )
