"""Exact edits that leave only what inference needs."""

import numpy as np
from keras import KerasTensor, layers

from keras_googlenet.core.spec import PROBABILITIES, ModelSpec
from keras_googlenet.graph.endings import LOGITS, is_idle, split_ending
from keras_googlenet.graph.graph import Graph, Node
from keras_googlenet.graph.reading import graft
from keras_googlenet.tasks import CLASSIFIERS

# A model with one of these is taken to scale its own pixels.
SCALING = ("Rescaling", "Normalization", "Lambda", "Divide", "TrueDivide")


def simplify(graph: Graph, spec: ModelSpec | None = None) -> Graph:
    """Runs every exact edit. The result ends in logits, which is what the other edits expect.

    Only a graph whose layers do not show its ending needs its `spec`.
    """
    graph = graph if graph.has_boxes else to_logits(graph, spec)
    return fuse_activations(fold_batch_norm(split_separable(drop_idle(graph))))


def drop_idle(graph: Graph) -> Graph:
    """Removes dropout, augmentation and all else that does nothing at inference."""
    for name in [node.name for node in graph.nodes if is_idle(graph, node)]:
        graph = graph.bypass(name)
    return graph


def split_separable(graph: Graph) -> Graph:
    """Makes each separable convolution a depthwise and an ordinary one, which edits know."""
    for node in [node for node in graph.nodes if node.kind is layers.SeparableConv2D]:
        settings, (depthwise, *pointwise) = node.config, node.weights
        spatial = ("kernel_size", "strides", "padding", "depth_multiplier", "dilation_rate")
        mixing = ("filters", "activation", "use_bias")
        layout = {"data_format": settings["data_format"]}
        first = layers.DepthwiseConv2D(
            **{key: settings[key] for key in spatial}, **layout, use_bias=False, name=node.name
        )
        second = layers.Conv2D(
            **{key: settings[key] for key in mixing},
            **layout,
            kernel_size=1,
            name=f"{node.name}_mix",
        )
        graph = graph.update(Node.of(first, graph[node.name].inputs, [depthwise]))
        graph = graph.insert_after(node.name, Node.of(second, [node.name], pointwise))
    return graph


def fold_batch_norm(graph: Graph) -> Graph:
    """Merges each batch norm into the linear layer before it."""
    shapes = graph.shapes
    for name in [
        node.name for node in graph.nodes if issubclass(node.kind, layers.BatchNormalization)
    ]:
        norm, source = graph[name], _linear_source(graph, name)
        if source is None or norm.config["axis"] not in (-1, len(shapes[name])):
            continue
        weights = iter(norm.weights)
        gamma = next(weights) if norm.config["scale"] else 1.0
        beta = next(weights) if norm.config["center"] else 0.0
        mean, variance = next(weights), next(weights)
        scale = gamma / np.sqrt(variance + norm.config["epsilon"])
        graph = graph.update(source.scaled(scale, beta - mean * scale)).bypass(name)
    return graph


def fuse_activations(graph: Graph) -> Graph:
    """Makes each ReLU or ReLU6 layer the activation of the linear layer before it."""
    for node in graph.nodes:
        function = node.activation if node.kind is layers.Activation else None
        if node.kind is layers.ReLU and not any(
            map(node.config.get, ("negative_slope", "threshold"))
        ):
            function = {None: "relu", 6: "relu6"}.get(node.config["max_value"])
        if function in ("relu", "relu6") and (source := _linear_source(graph, node.name)):
            graph = graph.update(source.configure(activation=function)).bypass(node.name)
    return graph


def to_logits(graph: Graph, spec: ModelSpec | None) -> Graph:
    """Returns a graph that gives one flat row of logits, one for each label."""
    graph, ending = split_ending(graph)
    if len(graph.shapes[graph.output.name]) > 1:
        graph = graph.insert_after(graph.output.name, layers.Flatten(name="flat_logits"))
    alone = graph.shapes[graph.output.name] == (1,)

    def logits(x: KerasTensor) -> KerasTensor:
        if ending is None and spec and spec.outputs == PROBABILITIES:
            return CLASSIFIERS[spec.task].to_logits(
                layers.Concatenate()([1 - x, x]) if alone else x
            )
        return layers.Concatenate()([x * -0.5, x * 0.5]) if alone else x

    return graft(graph, LOGITS, logits)


def _linear_source(graph: Graph, name: str) -> Node | None:
    """Returns the layer that feeds `name` and nothing else, if it has no activation of its own."""
    source = graph.by_name.get(graph[name].inputs[0])
    if source is None or not (source.is_affine or source.is_depthwise):
        return None
    alone = len(graph.consumers(source.name)) == 1
    return source if alone and source.activation == "linear" else None
