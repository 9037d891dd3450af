"""Reads a Keras model into a `Graph`."""

from collections.abc import Callable
from typing import Any

import keras

from keras_googlenet.core.cost import Cost
from keras_googlenet.core.errors import UsageError
from keras_googlenet.graph.graph import INPUT, Graph, Node, Slot
from keras_googlenet.graph.sharing import view_of
from keras_googlenet.models.auxiliary import main_output


def read(model: keras.Model) -> Graph:
    """Reads the layers that feed a model's main output, so auxiliary heads are left behind.

    Nested models are flattened, and every layer is called as it is at inference.

    Raises:
        UsageError: If the model has not one input of a fixed size, or a layer cannot be copied.
    """
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) != 1 or None in inputs[0].shape[1:]:
        raise UsageError(
            "The model must be a functional or Sequential model with one input of a fixed size. "
            f"Its inputs are {[tuple(tensor.shape[1:]) for tensor in inputs]}."
        )
    shape, nodes = inputs[0].shape[1:], _trace(main_output(model), {id(inputs[0]): INPUT})
    return Graph(shape[:2], nodes, channels=shape[2:])


def graft(graph: Graph, prefix: str, function: Callable[..., Any], *sources: str) -> Graph:
    """Appends what Keras functional code makes of the named nodes' outputs, or of the last's."""
    inputs = {name: keras.Input(graph.shapes[name]) for name in sources or graph.outputs}
    known = {id(tensor): name for name, tensor in inputs.items()}
    return graph.with_nodes(graph.nodes + _trace(function(*inputs.values()), known, prefix))


def _trace(output: keras.KerasTensor, known: dict[int, str], prefix: str = "") -> tuple[Node, ...]:
    nodes: dict[str, Node] = {}

    def visit(tensor: keras.KerasTensor, seen: dict[int, str]) -> str:
        if id(tensor) in seen:
            return seen[id(tensor)]
        layer, call_index, result = tensor._keras_history
        call = layer._inbound_nodes[call_index]
        sources = [visit(source, seen) for source in call.input_tensors]
        if isinstance(layer, keras.Model) and getattr(layer, "inputs", None):
            inner = dict(zip(map(id, layer.inputs), sources, strict=True))
            name = visit(layer.outputs[result], inner)
        else:
            name = prefix + layer.name
            while name in nodes or name == INPUT:
                name += "_"
            slots = {id(source): Slot(i) for i, source in enumerate(call.input_tensors)}
            kwargs = {k: v for k, v in call.arguments.kwargs.items() if k != "training"}
            kwargs |= {"training": False} if getattr(layer, "_call_has_training_arg", 0) else {}
            arguments = keras.tree.map_structure(
                lambda value: slots.get(id(value), value), (call.arguments.args, kwargs)
            )
            nodes[name] = _node(layer, sources).replace(
                name=name, arguments=arguments, result=result
            )
        seen[id(tensor)] = name
        return name

    visit(output, known)
    return tuple(nodes.values())


def count_cost(model: keras.Model) -> Cost:
    """Counts the layers that feed a model's main output, so not its auxiliary heads.

    Example:
        >>> from keras_googlenet import GoogLeNet
        >>> count_cost(GoogLeNet(weights=None)).macs
        1498677248
    """
    return read(model).cost


def _node(layer: keras.Operation, sources: list[str]) -> Node:
    try:
        node = Node.of(layer, sources, map(view_of, getattr(layer, "weights", ())))
        if not node.kind.__module__.startswith("keras"):
            node.create()
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UsageError(
            f"The layer {layer.name!r} cannot be copied. Give {type(layer).__name__} a "
            "`get_config`, and have it pass `**kwargs` on to Keras."
        ) from error
    return node
