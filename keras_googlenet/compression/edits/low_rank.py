"""Splits a k x k convolution into a k x 1 with few channels and a 1 x k."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from keras_googlenet.graph.graph import Graph, Node


@dataclasses.dataclass(frozen=True)
class Factors:
    """A kernel's components, most useful first. `losses[n]` is the cost of keeping only `n`."""

    columns: np.ndarray
    rows: np.ndarray
    losses: np.ndarray


def factor(node: Node, column_covariance: np.ndarray, gradient: np.ndarray) -> Factors:
    """Takes the SVD of a kernel, weighted by what its input holds and its output affects."""
    height, width, inputs, outputs = node.kernel.shape
    matrix = node.kernel.transpose(0, 2, 1, 3).reshape(height * inputs, width * outputs)
    # Neighbouring columns are taken to be as alike as neighbouring rows were measured to be.
    alike = np.einsum("icjc->ij", column_covariance.reshape(height, inputs, height, inputs))
    alike = alike / max(alike.diagonal().mean(), 1e-30) if height == width else np.eye(width)
    left = root(column_covariance)
    right = np.kron(root(alike), root(gradient))
    weighted = left.T @ matrix
    vectors, values, _ = np.linalg.svd(weighted @ right, full_matrices=False)
    columns = np.linalg.solve(left.T, vectors).reshape(height, 1, inputs, -1)
    rows = (vectors.T @ weighted).reshape(1, -1, width, outputs).transpose(0, 2, 1, 3)
    return Factors(columns, rows, np.append(np.cumsum(values[::-1] ** 2)[::-1], 0))


def split(graph: Graph, ranks: Mapping[str, int], factors: Mapping[str, Factors]) -> Graph:
    """Replaces each named convolution by two. The second keeps the name, bias and activation."""
    nodes = []
    for node in graph.nodes:
        if node.name not in ranks:
            nodes.append(node)
            continue
        parts = factors[node.name]
        rank = min(ranks[node.name], parts.columns.shape[-1])
        (height, width), (down, across) = node.config["kernel_size"], node.config["strides"]
        first = node.configure(kernel_size=(height, 1), strides=(down, 1), activation="linear")
        first = first.with_weights(parts.columns[..., :rank], np.zeros(rank))
        second = node.configure(kernel_size=(1, width), strides=(1, across))
        second = second.with_weights(parts.rows[:, :, :rank], node.bias)
        name = f"{node.name}_columns"
        nodes += [first.replace(name=name), second.replace(inputs=(name,))]
    return graph.with_nodes(nodes)


def root(covariance: np.ndarray) -> np.ndarray:
    """Returns a Cholesky factor that is far enough from singular to be inverted in float32."""
    ridge = 1e-4 * covariance.diagonal().mean() + 1e-20
    return np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
