"""Zeroes and clusters weights, so that the file compresses well, and has the others make up for it.

`sparsify` and `cluster` take a layer's kernel as (inputs, outputs) and the Gram matrix of its
inputs, which says what any change to the kernel costs.
"""

import functools

import numpy as np

from keras_googlenet.compression.edits import sensitivity
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization.weight_levels import (
    nearest,
    round_kernel,
)
from keras_googlenet.compression.recovery.refitting import refit
from keras_googlenet.conversion.int8 import INT8_PEAK, channel_peaks
from keras_googlenet.graph.graph import Graph
from keras_googlenet.tasks.task import Task

# Smaller layers add little to a download, and suffer most from losing weights.
LARGE_LAYER = 4096
# The classifier suffers most of all, so it is spared unless it has this share of the weights.
LARGE_CLASSIFIER = 0.05
LEAST_WORTH = 0.05
SOLVER_ROUNDS = 20
CLUSTER_ROUNDS, CLUSTER_SAMPLES = 60, 50_000


def large_layers(graph: Graph) -> list[str]:
    sizes = {node.name: node.kernel.size for node in graph.nodes if node.is_affine}
    least = {graph.output.name: max(LARGE_LAYER, LARGE_CLASSIFIER * sum(sizes.values()))}
    return [name for name, size in sizes.items() if size >= least.get(name, LARGE_LAYER)]


def constrain(graph: Graph, task: Task, photos: np.ndarray, options: ExportOptions) -> Graph:
    """Zeroes a share of each large layer's weights, and leaves the rest `clusters` values.

    Layers go in order, so each one also corrects the errors of those before it.
    """
    sparsity, clusters, seed = options.sparsity, options.clusters, options.seed
    statistics = sensitivity.measure(graph, task, photos, seed) if sparsity else {}

    def limit(name: str, kernel: np.ndarray, gram: np.ndarray | None) -> np.ndarray:
        if sparsity:
            worth = statistics[name].linear_gradient.diagonal() if name in statistics else 1.0
            kernel = sparsify(kernel, gram, sparsity, worth)
        return cluster(kernel, gram, clusters, bool(sparsity)) if clusters else kernel

    limits = {name: functools.partial(limit, name) for name in large_layers(graph)}
    return refit(graph, graph, photos, {}, seed, limits)


def sparsify(
    kernel: np.ndarray, gram: np.ndarray | None, share: float, worth: np.ndarray | float = 1.0
) -> np.ndarray:
    """Zeroes the weights that carry the least signal, and solves for the rest.

    `worth` is how much the answer depends on each output.
    """
    # An output that was silent on the sample may still serve a rare class.
    worth = worth + LEAST_WORTH * np.mean(worth) + 1e-30
    signal = kernel**2 * (1 if gram is None else gram.diagonal()[:, None]) * worth
    kept = signal > np.quantile(signal, share)
    result = kernel * kept
    if gram is None:
        return result
    # Conjugate gradients, for all outputs at once: each has its own mask, so none share a solve.
    gram = gram.astype(np.float32)
    residual = gram @ (kernel - result) * kept
    direction, last = np.zeros_like(kernel), 1.0
    for _ in range(SOLVER_ROUNDS):
        scaled = residual / gram.diagonal()[:, None]
        size = (residual * scaled).sum(0) + 1e-30
        direction, last = scaled + size / last * direction, size
        change = gram @ direction * kept
        step = (residual * direction).sum(0) / ((direction * change).sum(0) + 1e-30)
        result += step * direction
        residual -= step * change
    return result


def cluster(
    kernel: np.ndarray, gram: np.ndarray | None, count: int, keep_zeros: bool = False
) -> np.ndarray:
    """Rounds weights to `count` levels, as shares of their output channel's largest weight.

    int8 scales each channel by that weight too, so the whole layer has `count` byte values.
    """
    shares = (kernel / channel_peaks(kernel))[kernel != 0]
    shares = shares[:: len(shares) // CLUSTER_SAMPLES + 1]
    levels = np.linspace(-1, 1, count)
    fixed = [0, count - 1]
    if keep_zeros:
        levels[count // 2] = 0
        fixed.append(count // 2)
    for _ in range(CLUSTER_ROUNDS):  # k-means, which scikit-learn cannot run with fixed centres.
        owners = nearest(levels, shares)
        members = np.bincount(owners, minlength=count)
        members[fixed] = 0
        np.divide(np.bincount(owners, shares, count), members, levels, where=members > 0)
    levels = np.rint(levels * INT8_PEAK) / INT8_PEAK
    return round_kernel(kernel, gram, levels.astype(np.float32), keep_zeros)
