"""Measures what each layer computes on real photos, and how much the answer depends on it.

An error `e` in a layer's output costs about `e' G e`, where `G` is the covariance of the gradient
there (the Fisher information). That puts every layer's errors on one scale.
"""

import dataclasses

import numpy as np
import tensorflow as tf

from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph, Node
from keras_googlenet.tasks.task import Task

BATCH = 8
PHOTOS = 96
# What the first layer drops from the photo, no later layer can refit. Measured on validation data.
FIRST_LAYER_WEIGHT = 8
MAX_SAMPLES = 4096
MAX_WIDTH = 2048


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    """One layer's statistics.

    Attributes:
        mean: The mean of the output channels.
        covariance: Their covariance.
        gradient: The gradient's covariance at the output, summed over positions.
        linear_gradient: The same, before the activation.
        column_covariance: For a kernel taller than 1, the covariance of a column of its input.
    """

    mean: np.ndarray
    covariance: np.ndarray
    gradient: np.ndarray
    linear_gradient: np.ndarray
    column_covariance: np.ndarray | None = None


def is_spatial(node: Node) -> bool:
    return node.is_affine and node.kernel.ndim == 4 and min(node.kernel.shape[:2]) > 1


def uninformed(graph: Graph) -> dict[str, Sensitivity]:
    """Returns statistics that favour no channel, to size and time a plan without photos."""
    result = {}
    for node in _measurable(graph):
        identity = np.eye(node.width)
        columns = np.eye(node.kernel.shape[0] * node.kernel.shape[2]) if is_spatial(node) else None
        result[node.name] = Sensitivity(np.zeros(node.width), identity, identity, identity, columns)
    return result


def _measurable(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes[:-1] if node.is_affine and node.width <= MAX_WIDTH]


def measure(graph: Graph, task: Task, photos: np.ndarray, seed: int = 0) -> dict[str, Sensitivity]:
    """Returns statistics for each convolution and dense layer of a graph that ends in logits."""
    nodes = _measurable(graph)
    names = {graph.output.name} | {name for node in nodes for name in (node.name, *node.inputs)}
    model = build(dataclasses.replace(graph, heads=tuple(sorted(names))))

    @tf.function(autograph=False)
    def moments(pixels: tf.Tensor, noise: tf.Tensor) -> dict[str, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            maps = model(pixels)
            logits = maps[graph.output.name]
            probe = task.fisher_direction(logits, noise)
            score = tf.reduce_sum(tf.stop_gradient(probe) * logits)
        gradients = tape.gradient(score, {node.name: maps[node.name] for node in nodes})
        return {
            node.name: _moments(node, maps[node.inputs[0]], maps[node.name], gradients[node.name])
            for node in nodes
        }

    random, photos = np.random.default_rng(seed), photos[:PHOTOS]
    batches = np.resize(photos, (-(-len(photos) // BATCH), BATCH, *photos.shape[1:]))
    totals = None
    for batch in batches:
        noise = random.standard_normal((BATCH, *graph.shapes[graph.output.name]), np.float32)
        new = moments(batch.astype(np.float32), noise)
        totals = new if totals is None else tf.nest.map_structure(tf.add, totals, new)

    result = {}
    for name, sums in (totals or {}).items():
        mean, square, gradient, linear, effect, *columns = (
            s.numpy().astype(float) / len(batches) for s in sums
        )
        spread = columns[1] - np.outer(columns[0], columns[0]) if columns else None
        covariance = square - np.outer(mean, mean)
        # `G` treats positions as independent, which underrates a layer before a pool. Scale it by
        # how far the true effect of silencing each channel is from what `G` predicts.
        scale = (
            effect / (gradient.diagonal() @ covariance.diagonal() + 1e-30)
            if graph.shapes[name][:-1]
            else 1.0
        )
        if graph[name].kernel.shape[-2] == 3:
            scale *= FIRST_LAYER_WEIGHT
        result[name] = Sensitivity(mean, covariance, scale * gradient, scale * linear, spread)
    return result


def _moments(
    node: Node, source: tf.Tensor, output: tf.Tensor, gradient: tf.Tensor
) -> list[tf.Tensor]:
    positions = int(np.prod(output.shape[1:-1]))
    centred = output - tf.reduce_mean(output, list(range(len(output.shape) - 1)))
    effects = tf.reduce_sum(tf.reshape(centred * gradient, (BATCH, positions, -1)), 1)
    output, gradient = _rows(output), _rows(gradient)
    active = tf.cast(output > 0, tf.float32) if node.is_rectified else 1.0
    moments = [
        tf.reduce_mean(output, 0),
        _square(output),
        positions * _square(gradient),
        positions * _square(gradient * active),
        tf.reduce_sum(effects**2) / BATCH,
    ]
    if is_spatial(node):
        window = [1, node.kernel.shape[0], 1, 1]
        stride = 1 + source.shape[1] // 32
        columns = _rows(
            tf.image.extract_patches(source, window, [1, stride, stride, 1], [1] * 4, "SAME")
        )
        moments += [tf.reduce_mean(columns, 0), _square(columns)]
    return moments


def _rows(maps: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(maps, (-1, maps.shape[-1]))
    return rows[:: (rows.shape[0] // MAX_SAMPLES) | 1]  # An odd step visits every column.


def _square(rows: tf.Tensor) -> tf.Tensor:
    return tf.matmul(rows, rows, transpose_a=True) / rows.shape[0]
