"""Finds where a graph's logits are, and what turns them into its answer."""

import dataclasses

import keras
import numpy as np
from keras import layers

from keras_googlenet.core.spec import TAIL
from keras_googlenet.graph.graph import INPUT, Graph, Node

# The tail is what follows the logits, and before it, what it takes to get any.
ANSWER, LOGITS = f"{TAIL}answer_", f"{TAIL}logits_"
ACTIVATIONS = ("softmax", "sigmoid")
RESHAPING = ("Flatten", "Reshape", "Squeeze")
BUSY = (layers.ReLU, layers.Rescaling, layers.Softmax, layers.MaxPooling2D)


def is_idle(graph: Graph, node: Node) -> bool:
    """Tells whether a layer does nothing at inference, as dropout and augmentation do."""
    if node.weights or node.kind in BUSY or len(node.inputs) != 1:
        return False
    if (shape := graph.shapes[node.name]) != graph.shapes[node.inputs[0]] or None in shape:
        return False
    if node.kind is layers.Activation:
        return bool(node.activation == "linear")
    # Values of every size, so that no clip or rounding passes for nothing.
    random = np.random.default_rng(0)
    probe = random.normal(size=(2, *shape)) * 10 ** random.uniform(-2, 4, (2, *shape))
    probe = keras.ops.convert_to_tensor(probe, "float32")
    return np.array_equal(node.call(node.create(), [probe]), probe)


def split_ending(graph: Graph) -> tuple[Graph, str | None]:
    """Takes the final activation off, and any tail of ours.

    Returns:
        The graph up to its logits, and `softmax`, `sigmoid` or `linear`. If its layers do not
        show which, the graph as it is and None.
    """
    if tail := [node for node in graph.nodes if node.name.startswith(ANSWER)]:
        *_, logits = (node.name for node in graph.nodes if node not in tail)
        return graph.until(logits), _function(graph, tail[-1])
    last = graph.output
    while last.inputs[0] != INPUT and (last.kind.__name__ in RESHAPING or is_idle(graph, last)):
        last = graph[last.inputs[0]]
    function, body = _function(graph, last), graph.until(last.name)
    if function in ACTIVATIONS and not last.weights:
        return body.bypass(last.name), function
    if function in (*ACTIVATIONS, "linear") and last.weights:
        return body.update(last.configure(activation="linear")), function
    return graph, None


def split_tail(graph: Graph) -> tuple[Graph, tuple[Node, ...]]:
    """Returns the part that is quantized, which gives what the tail reads, and the tail."""
    tail = tuple(node for node in graph.nodes if node.name.startswith(TAIL))
    read = {name: None for node in tail for name in node.inputs if not name.startswith(TAIL)}
    return dataclasses.replace(graph.until(*read), heads=tuple(read)), tail


def _function(graph: Graph, node: Node) -> str | None:
    """Names a node's activation, be it a layer's setting, a layer or one of `keras.ops`."""
    if node.config.get("axis", -1) not in (-1, len(graph.shapes[node.name])):
        return None
    name = node.activation or node.kind.__name__.lower()
    return name if isinstance(name, str) and node.kind.__module__.startswith("keras.") else None
