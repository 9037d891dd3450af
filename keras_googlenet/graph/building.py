"""Makes a Keras model from a `Graph`."""

from collections.abc import Sequence

import keras

from keras_googlenet.graph.graph import INPUT, Graph, Node


def build(graph: Graph, dtype: str = "float32") -> keras.Model:
    """Returns a model with the graph's one output, or a dict of them if it has heads."""
    image = keras.Input((*graph.size, *graph.channels), name=INPUT)
    tensors = connect(graph.nodes, {INPUT: image}, dtype)
    heads = {name: tensors[name] for name in graph.heads}
    model = keras.Model(image, heads or tensors[graph.output.name])
    model.jit_compile = False  # On a GPU Keras would use XLA, which has no LRN.
    return model


def connect(
    nodes: Sequence[Node], sources: dict[str, keras.KerasTensor], dtype: str = "float32"
) -> dict[str, keras.KerasTensor]:
    """Calls a new layer for each node, and returns every output by name."""
    tensors = dict(sources)
    for node in nodes:
        layer = node.create(dtype)
        tensors[node.name] = node.call(layer, [tensors[name] for name in node.inputs])
        node.load(layer)
    return tensors
