"""A functional model as plain data, which passes rewrite and `build` turns back into a model."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_googlenet.core.cost import Cost
from keras_googlenet.core.errors import UsageError
from keras_googlenet.models.auxiliary import main_output
from keras_googlenet.models.cost import count_cost

INPUT = "image"


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for a node's nth input among its call arguments."""

    index: int


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One layer or `keras.ops` operation: its class, settings, inputs by name, and weights."""

    name: str
    kind: type
    config: dict[str, Any]
    inputs: tuple[str, ...]
    weights: tuple[np.ndarray, ...] = ()
    arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((Slot(0),), {})

    @classmethod
    def of(cls, layer: Any, inputs: Sequence[str], weights: Iterable[np.ndarray] = ()) -> Node:
        # Without its dtype policy, a layer is rebuilt in float32.
        config = {
            k: v for k, v in layer.get_config().items() if k not in ("name", "dtype", "trainable")
        }
        kind = getattr(layer, "exported_as", type(layer))
        return cls(layer.name, kind, config, tuple(inputs), _float32(weights))

    @property
    def is_affine(self) -> bool:
        """Whether this is a dense layer or an ordinary convolution, with weights (..., in, out)."""
        if self.kind is keras.layers.Conv2D:
            return self.config["groups"] == 1 and tuple(self.config["dilation_rate"]) == (1, 1)
        return self.kind is keras.layers.Dense

    @property
    def activation(self) -> Any:
        return self.config.get("activation")

    @property
    def is_rectified(self) -> bool:
        return self.activation in ("relu", "relu6")

    @property
    def kernel(self) -> np.ndarray:
        return self.weights[0]

    @property
    def bias(self) -> np.ndarray:
        return (
            self.weights[1]
            if self.config["use_bias"]
            else np.zeros_like(self.kernel, shape=self.width)
        )

    @property
    def width(self) -> int:
        """The output channels of a convolution or dense layer."""
        return int(
            self.kernel.shape[-1]
            * (self.kernel.shape[-2] if self.kind is keras.layers.DepthwiseConv2D else 1)
        )

    def replace(self, **changes: Any) -> Node:
        return dataclasses.replace(self, **changes)

    def configure(self, **config: Any) -> Node:
        return self.replace(config=self.config | config)

    def with_weights(self, kernel: np.ndarray, bias: np.ndarray) -> Node:
        """Returns this layer with new weights, and a width to match them."""
        width = {key: len(bias) for key in ("filters", "units") if key in self.config}
        return self.configure(use_bias=True, **width).replace(weights=_float32((kernel, bias)))

    def create(self, dtype: str = "float32") -> Any:
        """Returns a new, unbuilt Keras layer or operation."""
        config = self.config | {"name": self.name}
        if issubclass(self.kind, keras.Layer):
            config["dtype"] = dtype
        if self.is_affine:
            config["kernel_initializer"] = (
                "zeros"  # Drawing weights only to overwrite them is slow.
            )
        return self.kind.from_config(config)  # type: ignore[attr-defined]

    def call(self, layer: Any, inputs: Sequence[Any]) -> Any:
        args, kwargs = keras.tree.map_structure(
            lambda value: inputs[value.index] if isinstance(value, Slot) else value, self.arguments
        )
        return layer(*args, **kwargs)


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. The input is named `INPUT`, and the last node is the output."""

    size: tuple[int, int]
    nodes: tuple[Node, ...]

    @functools.cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    def consumers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in node.inputs]

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        return Graph(self.size, tuple(nodes))

    def update(self, *nodes: Node) -> Graph:
        """Replaces the nodes that have these nodes' names."""
        changed = {node.name: node for node in nodes}
        return self.with_nodes(changed.get(node.name, node) for node in self.nodes)

    def bypass(self, name: str) -> Graph:
        """Removes a node, and gives its input to its consumers."""
        (source,) = self[name].inputs
        return self.with_nodes(
            node.replace(inputs=tuple(source if i == name else i for i in node.inputs))
            for node in self.nodes
            if node.name != name
        )

    def insert_after(self, name: str, layer: keras.Layer) -> Graph:
        """Puts a weightless layer between a node and its consumers."""
        nodes = []
        for node in self.nodes:
            nodes.append(
                node.replace(inputs=tuple(layer.name if i == name else i for i in node.inputs))
            )
            if node.name == name:
                nodes.append(Node.of(layer, [name]))
        return self.with_nodes(nodes)

    def until(self, name: str) -> Graph:
        """Returns the part of the graph that computes one node."""
        needed = {name}
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
        return self.with_nodes(node for node in self.nodes if node.name in needed)

    @functools.cached_property
    def takes_any_size(self) -> bool:
        """Whether the same weights work on other input sizes: no layer depends on a map's size."""
        sized = (
            keras.layers.Flatten,
            keras.layers.Reshape,
            keras.layers.Resizing,
            keras.layers.CenterCrop,
        )
        return all(
            issubclass(n.kind, keras.Layer)
            and not issubclass(n.kind, sized)
            and n.kind.__module__.startswith("keras")
            for n in self.nodes
        )

    def resized(self, size: tuple[int, int]) -> Graph:
        return self if size == self.size else Graph(size, self.nodes)

    def with_weights_of(self, model: keras.Model) -> Graph:
        """Takes the weights back from a model that was built from this graph or a part of it."""
        trained = [layer for layer in model.layers if layer.weights]
        return self.update(
            *(self[t.name].replace(weights=_float32(t.get_weights())) for t in trained)
        )

    @functools.cached_property
    def _cost(self) -> Cost:
        tensors, _ = _connect(self, "float32")
        return count_cost(keras.Model(tensors[INPUT], tensors[self.output.name]))

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each node's output shape, without the batch."""
        return {INPUT: (*self.size, 3)} | {layer.name: layer.shape for layer in self._cost.layers}

    @property
    def macs(self) -> int:
        return self._cost.macs


def read(model: keras.Model) -> Graph:
    """Reads the layers that feed a model's main output, so auxiliary heads are left behind.

    Nested models are flattened.

    Raises:
        UsageError: If the model is not a functional or Sequential model on fixed-size RGB images.
    """
    inputs = getattr(model, "inputs", None) or []
    shape = tuple(inputs[0].shape[1:]) if len(inputs) == 1 else ()
    if len(shape) != 3 or shape[2] != 3 or None in shape:
        raise UsageError(
            "The model must be a functional or Sequential model with one input of a fixed shape "
            f"(height, width, 3). Its inputs are {[tuple(i.shape[1:]) for i in inputs]}."
        )
    nodes: dict[str, Node] = {}

    def visit(tensor: keras.KerasTensor, seen: dict[int, str]) -> str:
        if id(tensor) in seen:
            return seen[id(tensor)]
        layer, call_index, output_index = tensor._keras_history
        call = layer._inbound_nodes[call_index]
        sources = [visit(source, seen) for source in call.input_tensors]
        if isinstance(layer, keras.Model) and getattr(layer, "inputs", None):
            inner = dict(zip(map(id, layer.inputs), sources, strict=True))
            name = visit(layer.outputs[output_index], inner)
        elif len(call.output_tensors) > 1:
            raise UsageError(f"Layer {layer.name!r} has several outputs, which export cannot read.")
        else:
            name = layer.name
            while name in nodes or name == INPUT:
                name += "_"
            slots = {id(source): Slot(i) for i, source in enumerate(call.input_tensors)}
            kwargs = {
                k: v for k, v in call.arguments.kwargs.items() if k not in ("training", "mask")
            }
            arguments = keras.tree.map_structure(
                lambda value: slots.get(id(value), value), (call.arguments.args, kwargs)
            )
            weights = layer.get_weights() if isinstance(layer, keras.Layer) else ()
            nodes[name] = Node.of(layer, sources, weights).replace(name=name, arguments=arguments)
        seen[id(tensor)] = name
        return name

    visit(main_output(model), {id(inputs[0]): INPUT})
    return Graph((shape[0], shape[1]), tuple(nodes.values()))


def build(
    graph: Graph, outputs: Sequence[str] | None = None, dtype: str = "float32"
) -> keras.Model:
    """Builds a model with the graph's output, or with a dict of the named nodes' outputs."""
    tensors, layers = _connect(graph, dtype)
    for node in graph.nodes:
        if node.weights:
            layers[node.name].set_weights(node.weights)
    result = (
        tensors[graph.output.name] if outputs is None else {name: tensors[name] for name in outputs}
    )
    return keras.Model(tensors[INPUT], result)


def _connect(graph: Graph, dtype: str) -> tuple[dict[str, keras.KerasTensor], dict[str, Any]]:
    tensors = {INPUT: keras.Input((*graph.size, 3), name=INPUT)}
    layers = {node.name: node.create(dtype) for node in graph.nodes}
    for node in graph.nodes:
        tensors[node.name] = node.call(layers[node.name], [tensors[name] for name in node.inputs])
    return tensors, layers


def _float32(weights: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(
        np.asarray(w, np.float32 if np.asarray(w).dtype.kind == "f" else None) for w in weights
    )
