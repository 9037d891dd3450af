"""A functional model as plain data, which edits rewrite."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_googlenet.core.cost import Cost, LayerCost
from keras_googlenet.core.spec import BOXES_LAYER, TAIL, Size
from keras_googlenet.graph.sharing import tensor_behind

INPUT = "image"

type Shape = tuple[int, ...]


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
    result: int = 0  # Which of its outputs this node is, if the layer has several.

    @classmethod
    def of(cls, layer: Any, inputs: Sequence[str], weights: Iterable[np.ndarray] = ()) -> Node:
        # Without its dtype policy, a layer is rebuilt in float32.
        stock = type(layer).__module__.startswith("keras")
        unwanted = "name|dtype|trainable" + "|.*_(regularizer|constraint|initializer)" * stock
        unwanted = unwanted if isinstance(layer, keras.Layer) else "name"
        config = {k: v for k, v in layer.get_config().items() if not re.fullmatch(unwanted, k)}
        if stock and not isinstance(config.get("activation", ""), str):
            config["activation"] = layer.activation  # The user's own function has no config.
        kind = getattr(layer, "exported_as", type(layer))
        if kind is keras.layers.Lambda:  # Its own config is bytecode, which loses its globals.
            config |= {"function": layer.function, "output_shape": layer._output_shape}
            config |= {"mask": None, "arguments": layer.arguments}
        return cls(layer.name, kind, config, tuple(inputs), _float32(weights))

    @property
    def is_affine(self) -> bool:
        """Whether this is a dense layer or an ordinary convolution, with weights (..., in, out)."""
        if self.kind is keras.layers.Conv2D:
            return self.config["groups"] == 1 and self._is_plain
        return self.kind is keras.layers.Dense

    @property
    def is_depthwise(self) -> bool:
        return self.kind is keras.layers.DepthwiseConv2D and self._is_plain

    @property
    def _is_plain(self) -> bool:
        layout = self.config["data_format"], *self.config["dilation_rate"]
        return layout == ("channels_last", 1, 1)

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
        return math.prod(self.kernel.shape[-2 if self.is_depthwise else -1 :])

    @property
    def kernel_size(self) -> int:
        """The weights that each position multiplies by."""
        stock = (keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.Dense)
        kernels = 2 if self.kind is keras.layers.SeparableConv2D else issubclass(self.kind, stock)
        return sum(kernel.size for kernel in self.weights[:kernels])

    def replace(self, **changes: Any) -> Node:
        return dataclasses.replace(self, **changes)

    def configure(self, **config: Any) -> Node:
        return self.replace(config=self.config | config)

    def with_weights(self, kernel: np.ndarray, bias: np.ndarray) -> Node:
        """Returns this layer with new weights, and a width to match them."""
        width = {key: len(bias) for key in ("filters", "units") if key in self.config}
        return self.configure(use_bias=True, **width).replace(weights=_float32((kernel, bias)))

    def scaled(self, scale: np.ndarray, offset: np.ndarray | float = 0.0) -> Node:
        """Returns this layer with each channel scaled and shifted before its activation."""
        factors = scale.reshape(self.kernel.shape[2:]) if self.is_depthwise else scale
        return self.with_weights(self.kernel * factors, self.bias * scale + offset)

    def create(self, dtype: str = "float32") -> Any:
        """Returns a new, unbuilt Keras layer or operation."""
        config = self.config | {"name": self.name}
        if issubclass(self.kind, keras.Layer):
            config["dtype"] = dtype
        if self.is_affine:  # Drawing weights only to overwrite them is slow.
            config["kernel_initializer"] = "zeros"
        if self.kind is keras.layers.Lambda or callable(self.activation):
            return self.kind(**config)
        return self.kind.from_config(config)  # type: ignore[attr-defined]

    def load(self, layer: Any) -> None:
        """Gives a built layer this node's weights."""
        if self.weights:
            for variable, array in zip(layer.weights, self.weights, strict=True):
                variable.assign(tensor_behind(array))
        if hasattr(layer, "finalize_state"):  # An adapted layer computes from a copy of them.
            layer.finalize_state()

    def call(self, layer: Any, inputs: Sequence[Any]) -> Any:
        args, kwargs = keras.tree.map_structure(
            lambda value: inputs[value.index] if isinstance(value, Slot) else value, self.arguments
        )
        return keras.tree.flatten(layer(*args, **kwargs))[self.result]

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        """Works out the shape without building the layer, where Keras can."""
        inputs = [keras.KerasTensor((None, *shape)) for shape in shapes]
        layer = self.create()
        known = self.kind.__module__.startswith("keras.src.layers.") and self.weights
        return tuple(self.call(layer.compute_output_spec if known else layer, inputs).shape[1:])


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. The input is named `INPUT`.

    Attributes:
        size: The input's height and width.
        heads: The nodes that it gives. If there are none, it gives its last.
        channels: The rest of the input's shape.
    """

    size: Size
    nodes: tuple[Node, ...]
    heads: tuple[str, ...] = ()
    channels: Shape = (3,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.heads or (self.output.name,)

    @functools.cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    @property
    def has_boxes(self) -> bool:
        return self.output.name == BOXES_LAYER

    def consumers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in node.inputs]

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        return dataclasses.replace(self, nodes=tuple(nodes))

    def update(self, *nodes: Node) -> Graph:
        """Replaces the nodes that have these nodes' names."""
        changed = {node.name: node for node in nodes}
        return self.with_nodes(changed.get(node.name, node) for node in self.nodes)

    def bypass(self, name: str) -> Graph:
        """Removes a node, and gives its input to its consumers."""
        (source,) = self[name].inputs
        return self._rewired(name, source, [n for n in self.nodes if n.name != name])

    def _rewired(self, old: str, new: str, nodes: Iterable[Node]) -> Graph:
        def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(new if name == old else name for name in names)

        rewired = (n.replace(inputs=renamed(n.inputs)) if old in n.inputs else n for n in nodes)
        return dataclasses.replace(self, nodes=tuple(rewired), heads=renamed(self.heads))

    def insert_after(self, name: str, *added: Node | keras.Layer) -> Graph:
        """Puts nodes between one and its consumers. A weightless layer reads what precedes it."""
        nodes: list[Node] = []
        for item in added:
            source = nodes[-1].name if nodes else name
            nodes.append(item if isinstance(item, Node) else Node.of(item, [source]))
        graph, at = self._rewired(name, nodes[-1].name, self.nodes), list(self.by_name).index(name)
        return graph.with_nodes((*graph.nodes[: at + 1], *nodes, *graph.nodes[at + 1 :]))

    def until(self, *names: str) -> Graph:
        """Returns the part of the graph that computes these nodes, and gives them."""
        needed = set(names)
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
        nodes = tuple(node for node in self.nodes if node.name in needed)
        return dataclasses.replace(self, nodes=nodes, heads=names if names[1:] else ())

    @functools.cached_property
    def takes_any_size(self) -> bool:
        """Whether the same weights work on other input sizes: no layer depends on a map's size."""
        sized = (
            keras.layers.Flatten,
            keras.layers.Reshape,
            keras.layers.Resizing,
            keras.layers.CenterCrop,
            keras.layers.RandomCrop,
        )
        return all(
            issubclass(n.kind, keras.Layer)
            and (not issubclass(n.kind, sized) or n.name.startswith(TAIL))
            and n.kind.__module__.startswith("keras")
            for n in self.nodes
        )

    def resized(self, size: Size) -> Graph:
        return self if size == self.size else dataclasses.replace(self, size=size)

    def with_weights_of(self, model: keras.Model) -> Graph:
        """Takes the weights back from a model that was built from this graph or a part of it."""
        trained = [layer for layer in model.layers if layer.weights]
        return self.update(
            *(self[t.name].replace(weights=_float32(t.get_weights())) for t in trained)
        )

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        """Each node's output shape, without the batch."""
        shapes = {INPUT: (*self.size, *self.channels)}
        for node in self.nodes:
            shapes[node.name] = node.output_shape([shapes[name] for name in node.inputs])
        return shapes

    @property
    def cost(self) -> Cost:
        rows = ((node.name, self.shapes[node.name], node.kernel_size) for node in self.nodes)
        return Cost(
            tuple(LayerCost(*row, row[2] and row[2] * math.prod(row[1][:-1])) for row in rows)
        )

    @property
    def macs(self) -> int:
        return self.cost.macs


def _float32(weights: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(
        np.asarray(w, np.float32 if np.asarray(w).dtype.kind == "f" else None) for w in weights
    )
