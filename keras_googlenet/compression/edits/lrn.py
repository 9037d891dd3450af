"""Replaces local response normalization, which phones run in float and outside their delegates.

Without LRN the network is lost, since it is what tames the strongest responses. A `tanh` scaled
for each channel does nearly the same, and is a table look-up in int8. What it misses is that
strong channels silence their neighbours; a sigmoid gate can put that back.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from keras import layers

from keras_googlenet.compression.recovery.imitation import imitate
from keras_googlenet.graph.building import build
from keras_googlenet.graph.channels import readers, scale_inputs
from keras_googlenet.graph.graph import Graph, Node, Slot
from keras_googlenet.models.layers import LocalResponseNormalization
from keras_googlenet.training.compiling import cosine_schedule
from keras_googlenet.training.hardware import compute_policy
from keras_googlenet.training.optimizers import ConvMuon
from keras_googlenet.training.progress import Progress

PATCH = 64
BATCH = 8
STEPS, LONG_STEPS = 500, 3000
RATE, ADAM_SHARE = 6e-3, 0.5
# With more classes, answers are close calls, and small errors in the stem change them.
MANY_CLASSES = 100
# A gate starts nearly open, and closes a little with each neighbour.
GATE_BIAS, GATE_WEIGHT, NEIGHBOUR_WEIGHT = 2.0, -4.0, 0.1


def has_lrn(graph: Graph) -> bool:
    return any(node.kind is LocalResponseNormalization for node in graph.nodes)


def remove_lrn(
    graph: Graph,
    photos: np.ndarray,
    steps: int | None = None,
    seed: int = 0,
    kept: Path | None = None,
) -> Graph:
    """Swaps each LRN for a `tanh`, then trains the layers up to there to give what they gave.

    An LRN that does not follow a ReLU convolution, directly or through max pools, is kept.

    With many classes it trains longer, and gates the first LRN, where most of the error
    arises. That costs two 1x1 convolutions, and the layer before it can no longer be pruned.
    """
    gated = graph.shapes[graph.output.name][-1] > MANY_CLASSES
    if steps is None:
        steps = LONG_STEPS if gated else STEPS
    original, last = graph, None
    for node in original.nodes:
        if node.kind is LocalResponseNormalization and (
            swapped := _swap(graph, node.name, photos[:16], gated and last is None)
        ):
            graph, last = swapped, node.name
    return (
        graph
        if last is None or not steps
        else _train_stem(graph, original, last, photos, steps, seed, kept)
    )


def _swap(graph: Graph, name: str, photos: np.ndarray, gated: bool) -> Graph | None:
    producer = graph[graph[name].inputs[0]]
    while producer.kind is layers.MaxPooling2D and len(graph.consumers(producer.name)) == 1:
        producer = graph[producer.inputs[0]]
    without = graph.bypass(name)
    found = readers(without).get(producer.name)
    if producer.activation != "relu" or len(graph.consumers(producer.name)) > 1 or not found:
        return None
    # tanh keeps order, so it can follow a max pool and work on a quarter of the values.
    after, place = name, graph[name].inputs[0]
    if [node.kind for node in graph.consumers(name)] == [layers.MaxPooling2D]:
        after = place = graph.consumers(name)[0].name
    x, y = (
        build(part).predict_on_batch(photos).reshape(-1, producer.width)
        for part in (without.until(place), graph.until(after))
    )
    gain, knee = _fit_tanh(x[:: len(x) // 8000 + 1], y[:: len(x) // 8000 + 1])
    gain *= 1 + gated * math.exp(-GATE_BIAS)
    radius = graph[name].config["radius"]
    graph = without.insert_after(place, layers.Activation("tanh", name=name))
    graph = graph.update(producer.scaled(1 / knee))
    graph = scale_inputs(graph, found, gain)
    if not gated:
        return graph
    # The gate must learn on the range that int8 will leave it.
    return _add_gate(graph.update(graph[producer.name].configure(activation="relu6")), name, radius)


def _add_gate(graph: Graph, name: str, radius: int) -> Graph:
    """Multiplies a `tanh` by a gate that closes as the energy of nearby channels rises.

    The energy is x tanh(x), since a true square would leave int8 no levels for common values.
    """
    width = graph.shapes[name][-1]
    near = abs(np.subtract.outer(np.arange(width), np.arange(width))) <= radius
    added: list[Node] = []

    def add(layer: keras.Layer, *weights: np.ndarray) -> None:
        added.append(Node.of(layer, [added[-1].name], weights))

    def product(suffix: str, *inputs: str) -> Node:
        node = Node.of(layers.Multiply(name=f"{name}_{suffix}"), inputs)
        return node.replace(arguments=(([Slot(0), Slot(1)],), {}))

    added.append(product("energy", name, *graph[name].inputs))
    add(
        layers.Conv2D(width, 1, name=f"{name}_neighbours"),
        NEIGHBOUR_WEIGHT * near[None, None],
        np.zeros(width),
    )
    add(layers.Activation("tanh", name=f"{name}_crowding"))
    add(
        layers.Conv2D(width, 1, name=f"{name}_closing"),
        GATE_WEIGHT * np.eye(width)[None, None],
        np.full(width, GATE_BIAS),
    )
    add(layers.Activation("sigmoid", name=f"{name}_gate"))
    added.append(product("gated", name, added[-1].name))
    return graph.insert_after(name, *added)


def _fit_tanh(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each channel's `gain` and `knee` that bring `gain * tanh(x / knee)` closest to y."""
    knees = np.geomspace(0.05, 2, 16, dtype=np.float32)[:, None] * np.maximum(
        x.max(0), 0.1 * x.max() + 1e-6
    )
    curves = np.tanh(x / knees[:, None])
    overlap, energy = (curves * y).sum(1), (curves**2).sum(1) + 1e-12
    best = (overlap**2 / energy).argmax(0), np.arange(x.shape[1])
    return (overlap / energy)[best], knees[best]


def _train_stem(
    graph: Graph,
    original: Graph,
    last: str,
    photos: np.ndarray,
    steps: int,
    seed: int,
    kept: Path | None,
) -> Graph:
    """Fits the stem on small patches, judged by the layers that read it."""
    judges = [node.name for node in _next_layers(original, last)]
    side = min(PATCH, *graph.size)

    def stem(source: Graph) -> keras.Model:
        linear = source.update(
            *(source[name].configure(activation="leaky_relu") for name in judges)
        )
        model = build(linear.until(*judges).resized((side, side)), compute_policy())
        outputs = [keras.ops.cast(output, "float32") for output in model.outputs]
        return keras.Model(model.input, keras.ops.concatenate(outputs, -1))

    student, teacher = stem(graph), stem(original)
    random = np.random.default_rng(seed)
    windows = np.lib.stride_tricks.sliding_window_view(photos, (side, side, 3), (1, 2, 3))

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            patches = windows[tuple(random.integers(n, size=BATCH) for n in windows.shape[:4])]
            yield patches, teacher.predict_on_batch(patches)

    optimizer, loss = (
        ConvMuon(cosine_schedule(RATE, steps), ADAM_SHARE),
        keras.losses.mean_squared_error,
    )
    imitate(student, batches(), steps, optimizer, loss, [Progress("Removing LRN")], kept)
    return graph.with_weights_of(student)


def _next_layers(graph: Graph, name: str) -> list[Node]:
    """Returns the first layers with weights that the node's output reaches."""
    return [
        n
        for node in graph.consumers(name)
        for n in ([node] if node.is_affine else _next_layers(graph, node.name))
    ]
