"""VGG's dense evaluation: the head becomes convolutions, and the network sees the whole photo."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from keras_googlenet.compression.edits import folding
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import LabelSource
from keras_googlenet.core.spec import Hints
from keras_googlenet.graph.adapting import describe, on_photos
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph, Node
from keras_googlenet.graph.reading import read
from keras_googlenet.images import decoding, framing
from keras_googlenet.inference import crops
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks import task_of

# A panorama is cut to this many times its short side, to bound memory.
MAX_ASPECT = 3


def to_convolutions(graph: Graph) -> Graph:
    """Rewrites the dense layers after a `Flatten` as convolutions, and averages their logits.

    At the graph's own input size this is exact.
    """
    flattens = [node for node in graph.nodes if node.kind is layers.Flatten]
    if not flattens:
        return graph
    head = graph.nodes[graph.nodes.index(flattens[0]) + 1 :]
    if any(node.kind is not layers.Dense for node in head):
        raise UsageError("--dense needs a head of one Flatten and Dense layers, as VGG has.")
    window, convolutions = graph.shapes[flattens[0].inputs[0]][:2], []
    for node in head:
        layer = layers.Conv2D(node.width, window, activation=node.activation, name=node.name)
        kernel = node.kernel.reshape(*window, -1, node.width)
        convolutions.append(Node.of(layer, node.inputs, (kernel, node.bias)))
        window = (1, 1)
    graph = graph.update(*convolutions).bypass(flattens[0].name)
    return graph.insert_after(graph.output.name, layers.GlobalAveragePooling2D(name="positions"))


class DenseEvaluation(Predictor):
    """Averages a Keras model's probabilities for the whole photo and its mirror, at some scales.

    Args:
        model: A VGG, or a network that pools globally, such as GoogLeNet.
        labels: The class names, or a file of them, for a model that carries none.
        scales: The short sides, in pixels. The default is 256, 384 and 512 for a 224x224 input.
    """

    def __init__(
        self,
        model: keras.Model,
        labels: LabelSource | None = None,
        scales: Sequence[int] | None = None,
    ) -> None:
        self.spec = describe(model, Hints(labels))
        self.spec.require_labels_only("--dense")
        self._zooms = crops.zooms(self.size, scales, crops.SCALES[150])
        graph, open_size = (
            to_convolutions(folding.simplify(read(on_photos(model, self.spec)), self.spec)),
            (None, None),
        )
        graph = dataclasses.replace(task_of(self.spec).ending(graph), size=open_size)
        network = build(graph)
        # VGG's head is too large to freeze. A view and its mirror run together, which avoids
        # oneDNN's slow path for a batch of one.
        self._function = tf.function(
            lambda pair: network(tf.cast(pair, tf.float32), training=False), autograph=False
        ).get_concrete_function(tf.TensorSpec((2, *open_size, 3), tf.uint8))

    def prepare(self, image: decoding.Source) -> list[np.ndarray]:
        photo, views = decoding.decode(image, round(max(self.size) * max(self._zooms))), []
        for zoom in self._zooms:
            full = framing.covering(photo, (round(self.size[0] * zoom), round(self.size[1] * zoom)))
            height, width = (min(side, MAX_ASPECT * min(full)) for side in full)
            corner = (full[0] - height) // 2, (full[1] - width) // 2
            pixels = np.asarray(framing.cut(photo, full, corner, (height, width)))
            views.append(np.stack([pixels, pixels[:, ::-1]]))
        return views

    def run(self, batch: Sequence[Any]) -> np.ndarray:
        answers = [[self._function(tf.constant(pair)).numpy() for pair in views] for views in batch]
        return np.mean(answers, axis=(1, 2))
