"""Follows a layer's channels through pools and concatenations to the layers that read them."""

from typing import NamedTuple

import numpy as np
from keras import layers

from keras_googlenet.core.spec import TAIL
from keras_googlenet.graph.graph import Graph, Node

POOLS = (
    layers.MaxPooling2D,
    layers.AveragePooling2D,
    layers.GlobalAveragePooling2D,
    layers.GlobalMaxPooling2D,
    layers.ZeroPadding2D,
    layers.UpSampling2D,
)


class Reader(NamedTuple):
    """A layer with weights for each input channel, and where a producer's start among them."""

    name: str
    offset: int


def readers(graph: Graph, for_removal: bool = False) -> dict[str, list[Reader]]:
    """Maps each layer whose channels can be rescaled to the layers that read them.

    A layer is left out if its channels reach an output, or any layer that is not known to
    treat channels one by one, such as a residual sum.

    Args:
        graph: The graph.
        for_removal: Finds the channels that can be removed instead. They are followed on through
            `tanh` and through depthwise layers, which lose them too.
    """

    def follow(name: str, offset: int) -> list[Reader] | None:
        found = []
        for node in graph.consumers(name):
            if node.is_affine or node.is_depthwise:
                found.append(Reader(node.name, offset))
                if node.is_affine or not for_removal:
                    continue
                further = follow(node.name, offset) if node.kernel.shape[-1] == 1 else None
            elif _stacks_channels(graph, node) and node.inputs.count(name) == 1:
                before = node.inputs[: node.inputs.index(name)]
                further = follow(node.name, offset + sum(graph.shapes[i][-1] for i in before))
            elif _pools(node) or (for_removal and is_tanh(node)):
                further = follow(node.name, offset)
            else:
                further = None
            if further is None:
                return None
            found += further
        return found if found and name not in graph.heads else None

    return {
        node.name: found
        for node in graph.nodes
        if (node.is_affine or (node.is_depthwise and not for_removal))
        and (found := follow(node.name, 0))
    }


def scale_inputs(graph: Graph, found: list[Reader], factors: np.ndarray) -> Graph:
    """Has the readers of some channels multiply each by a factor."""
    for name, offset in found:
        kernel = graph[name].kernel.copy()
        kernel[..., offset : offset + len(factors), :] *= factors[:, None]
        graph = graph.update(graph[name].with_weights(kernel, graph[name].bias))
    return graph


def _pools(node: Node) -> bool:
    return node.kind in POOLS and node.config["data_format"] == "channels_last"


def has_only_fast_layers(graph: Graph) -> bool:
    """Tells whether all layers are of kinds that are known to give one XNNPACK partition."""
    fast = (
        layers.MaxPooling2D,
        layers.GlobalAveragePooling2D,
        layers.ZeroPadding2D,
        layers.Concatenate,
        layers.Rescaling,
        layers.Flatten,
        layers.Multiply,
        layers.DepthwiseConv2D,
    )
    return all(
        n.kind in fast
        or (n.kind is layers.Reshape and n.name.startswith(TAIL))
        or (n.kind is layers.UpSampling2D and n.config["interpolation"] == "bilinear")
        or (n.kind is layers.Activation and n.activation in ("tanh", "sigmoid"))
        or (n.is_affine and n.activation in ("linear", "relu", "relu6"))
        for n in graph.nodes
    )


def is_tanh(node: Node) -> bool:
    return node.kind is layers.Activation and node.activation == "tanh"


def _stacks_channels(graph: Graph, node: Node) -> bool:
    return node.kind is layers.Concatenate and node.config["axis"] in (
        -1,
        len(graph.shapes[node.name]),
    )
