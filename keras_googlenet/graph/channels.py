"""Follows a layer's channels through pools and concatenations to the layers that read them."""

from typing import NamedTuple

from keras import layers

from keras_googlenet.graph.nodes import Graph, Node

POOLS = (
    layers.MaxPooling2D,
    layers.AveragePooling2D,
    layers.GlobalAveragePooling2D,
    layers.GlobalMaxPooling2D,
    layers.ZeroPadding2D,
)


class Reader(NamedTuple):
    """A convolution or dense layer, and where a producer's channels start in its input."""

    name: str
    offset: int


def readers(graph: Graph, through_activations: bool = False) -> dict[str, list[Reader]]:
    """Maps each layer whose channels can be changed freely to the layers that read them.

    A layer is left out if its channels reach the output, or any layer that is not known to
    treat channels one by one.

    Args:
        graph: The graph.
        through_activations: Also follows channels through `tanh`. They can then be removed, but
            not rescaled.
    """

    def follow(name: str, offset: int) -> list[Reader] | None:
        found = []
        for node in graph.consumers(name):
            if node.is_affine:
                found.append(Reader(node.name, offset))
                continue
            if _stacks_channels(graph, node) and node.inputs.count(name) == 1:
                before = node.inputs[: node.inputs.index(name)]
                further = follow(node.name, offset + sum(graph.shapes[i][-1] for i in before))
            elif node.kind in POOLS or (through_activations and is_tanh(node)):
                further = follow(node.name, offset)
            else:
                further = None
            if further is None:
                return None
            found += further
        return found or None

    return {
        node.name: found
        for node in graph.nodes
        if node.is_affine and (found := follow(node.name, 0))
    }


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
