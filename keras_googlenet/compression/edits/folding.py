"""Exact passes that leave only what inference needs."""

import numpy as np
from keras import layers

from keras_googlenet.core.errors import UsageError
from keras_googlenet.graph.nodes import Graph, Node

PROBABILITIES = "probabilities"
NOISE = (layers.Dropout, layers.GaussianNoise, layers.GaussianDropout, layers.AlphaDropout)


def simplify(graph: Graph) -> Graph:
    """Runs every exact pass. The result ends in logits, which is what the other passes expect."""
    return to_logits(fuse_activations(fold_batch_norm(drop_idle_flatten(drop_noise(graph)))))


def drop_noise(graph: Graph) -> Graph:
    """Removes dropout and Keras's random augmentation layers, which do nothing at inference."""
    for node in graph.nodes:
        stock = node.kind.__module__.startswith("keras.")
        augments = (
            stock and node.kind.__name__.startswith("Rand") and node.kind is not layers.RandomCrop
        )
        if augments or issubclass(node.kind, NOISE):
            graph = graph.bypass(node.name)
    return graph


def drop_idle_flatten(graph: Graph) -> Graph:
    """Removes a `Flatten` of what is flat already, which would tie the graph to one input size."""
    for node in graph.nodes:
        if node.kind is layers.Flatten and len(graph.shapes[graph[node.name].inputs[0]]) == 1:
            graph = graph.bypass(node.name)
    return graph


def fold_batch_norm(graph: Graph) -> Graph:
    """Merges each batch norm into the linear layer before it."""
    for name in [
        node.name for node in graph.nodes if issubclass(node.kind, layers.BatchNormalization)
    ]:
        norm, source = graph[name], _linear_source(graph, name)
        if source is None or norm.config["axis"] not in (-1, source.kernel.ndim - 1):
            continue
        weights = iter(norm.weights)
        gamma = next(weights) if norm.config["scale"] else 1.0
        beta = next(weights) if norm.config["center"] else 0.0
        mean, variance = next(weights), next(weights)
        scale = gamma / np.sqrt(variance + norm.config["epsilon"])
        depthwise = source.kind is layers.DepthwiseConv2D
        kernel = source.kernel * (scale.reshape(source.kernel.shape[2:]) if depthwise else scale)
        graph = graph.update(
            source.with_weights(kernel, (source.bias - mean) * scale + beta)
        ).bypass(name)
    return graph


def fuse_activations(graph: Graph) -> Graph:
    """Makes each plain ReLU layer the activation of the linear layer before it."""
    for node in graph.nodes:
        if node.kind is layers.ReLU:
            plain = not any(
                node.config[key] for key in ("max_value", "negative_slope", "threshold")
            )
        else:
            plain = node.kind is layers.Activation and node.activation == "relu"
        if plain and (source := _linear_source(graph, node.name)):
            graph = graph.update(source.configure(activation="relu")).bypass(node.name)
    return graph


def to_logits(graph: Graph) -> Graph:
    """Takes the final softmax off. A graph that ends in a linear layer has logits already."""
    last = graph.output
    if last.kind is layers.Softmax or (
        last.kind is layers.Activation and last.activation == "softmax"
    ):
        return graph.bypass(last.name)
    if last.activation in ("softmax", "linear"):
        return graph.update(last.configure(activation="linear"))
    raise UsageError(
        f"The model must end in a softmax or in logits, one a class. It ends in {last.name!r} "
        f"({last.activation or last.kind.__name__}). Add keras.layers.Dense(classes, 'softmax')."
    )


def to_probabilities(graph: Graph) -> Graph:
    """Puts the softmax back on a graph that ends in logits."""
    name = PROBABILITIES + "_" * (PROBABILITIES in graph.by_name)
    return graph.insert_after(graph.output.name, layers.Softmax(name=name))


def _linear_source(graph: Graph, name: str) -> Node | None:
    """Returns the layer that feeds `name` and nothing else, if it has no activation of its own."""
    source = graph.by_name.get(graph[name].inputs[0])
    if source is None or source.kind not in (layers.Conv2D, layers.DepthwiseConv2D, layers.Dense):
        return None
    return (
        source if source.activation == "linear" and len(graph.consumers(source.name)) == 1 else None
    )
