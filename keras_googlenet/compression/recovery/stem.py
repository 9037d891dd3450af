"""Trains an edited stem on small patches to give what it gave. That needs no labels."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from keras_googlenet.compression.recovery.imitation import imitate
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph, Node
from keras_googlenet.training.compiling import cosine_schedule
from keras_googlenet.training.hardware import compute_policy
from keras_googlenet.training.optimizers import ConvMuon
from keras_googlenet.training.progress import Progress

PATCH = 64
BATCH = 8
STEPS = 500
RATE, ADAM_SHARE = 6e-3, 0.5


def fit_stem(
    graph: Graph,
    original: Graph,
    last: str,
    photos: np.ndarray,
    steps: int,
    seed: int,
    kept: Path | None,
) -> Graph:
    """Fits the layers up to the original's node `last`, judged by the layers that read it."""
    judges = [*dict.fromkeys(node.name for node in _next_layers(original, last))]
    side = min(PATCH, *graph.size)

    def stem(source: Graph) -> keras.Model:
        linear = source.update(
            *(source[name].configure(activation="leaky_relu") for name in judges)
        )
        model = build(linear.until(*judges).resized((side, side)), compute_policy())
        outputs = [keras.layers.Flatten(dtype="float32")(output) for output in model.outputs]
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
    imitate(student, batches(), steps, optimizer, loss, [Progress("Fitting the stem")], kept)
    return graph.with_weights_of(student)


def _next_layers(graph: Graph, name: str) -> list[Node]:
    """Returns the first layers with weights that the node's output reaches."""
    return [
        n
        for node in graph.consumers(name)
        for n in ([node] if node.is_affine else _next_layers(graph, node.name))
    ]
