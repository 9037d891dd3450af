"""Removes whole channels, and has their readers rebuild them from the channels that stay."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from keras_googlenet.compression.edits.sensitivity import Sensitivity
from keras_googlenet.graph.channels import readers
from keras_googlenet.graph.graph import Graph


@dataclasses.dataclass(frozen=True)
class Ranking:
    """A layer's channels, most useful first. `losses[n]` is the cost of keeping only `n`."""

    order: np.ndarray
    losses: np.ndarray


def rank_channels(statistics: Sensitivity) -> Ranking:
    """Picks, one at a time, the channel that explains most of what matters and is still missing."""
    spreads = np.linalg.eigvalsh(statistics.covariance)
    # With fewer samples than channels, rounding leaves negative variances, which would blow up.
    floor = max(-2 * spreads[0], 1e-9 * spreads[-1], 1e-30)
    missing = statistics.covariance + floor * np.eye(len(spreads))
    weighted = statistics.gradient @ missing
    order: list[int] = []
    losses = [np.trace(weighted)]
    for _ in range(len(missing)):
        variance = np.maximum(missing.diagonal(), floor / 4)
        gains = np.einsum("ij,ij->j", missing, weighted) / variance
        gains[order] = -np.inf
        best = int(gains.argmax())
        share = missing[best] / variance[best]
        weighted -= np.outer(weighted[:, best], share)
        missing -= np.outer(missing[:, best], share)
        order.append(best)
        losses.append(np.trace(weighted))
    return Ranking(np.array(order), np.maximum(losses, 0))


def prune(
    graph: Graph, keep: Mapping[str, np.ndarray], statistics: Mapping[str, Sensitivity]
) -> Graph:
    """Keeps only the given output channels of the named layers."""
    all_readers = readers(graph, for_removal=True)
    direct = readers(graph)
    linear = {name for name in keep if all_readers[name] == direct.get(name)}
    # Later channels go first, so that the offsets of earlier ones still hold.
    edits = sorted(
        ((r.offset, r.name, name) for name in keep for r in all_readers[name]), reverse=True
    )
    recipes = {
        name: _rebuild(statistics[name], kept, name in linear) for name, kept in keep.items()
    }
    for offset, reader, name in edits:
        node, (mix, constant) = graph[reader], recipes[name]
        if node.is_depthwise:
            gone = offset + np.setdiff1d(np.arange(len(constant)), keep[name])
            kernel, bias = np.delete(node.kernel, gone, -2), np.delete(node.bias, gone)
            graph = graph.update(node.with_weights(kernel, bias))
            continue
        before, block, after = np.split(node.kernel, [offset, offset + len(constant)], axis=-2)
        bias = node.bias + (constant @ block).reshape(-1, node.width).sum(0)
        graph = graph.update(
            node.with_weights(np.concatenate([before, mix @ block, after], -2), bias)
        )
    return graph.update(
        *(
            graph[name].with_weights(graph[name].kernel[..., k], graph[name].bias[k])
            for name, k in keep.items()
        )
    )


def _rebuild(
    statistics: Sensitivity, kept: np.ndarray, linear: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `mix` and `constant` such that all channels are about `kept @ mix + constant`."""
    covariance = statistics.covariance
    mix = np.eye(len(covariance))[kept]
    if not linear:
        return mix, np.zeros(len(covariance))
    gone = np.setdiff1d(np.arange(len(covariance)), kept)
    gram = covariance[np.ix_(kept, kept)]
    gram = gram + np.diag(1e-4 * gram.diagonal() + 1e-9 * abs(gram).max() + 1e-20)
    mix[:, gone] = np.linalg.solve(gram, covariance[np.ix_(kept, gone)])
    return mix, statistics.mean - statistics.mean[kept] @ mix
