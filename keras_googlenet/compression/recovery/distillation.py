"""Trains a compressed graph, through `model.fit`, to answer as the uncompressed one does."""

import itertools
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.core.labels import Labels, match_classes
from keras_googlenet.graph.nodes import Graph, build
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.images.framing import Size
from keras_googlenet.models.cost import count_cost
from keras_googlenet.training.compiling import cosine_schedule
from keras_googlenet.training.dataset import Dataset
from keras_googlenet.training.hardware import compute_policy
from keras_googlenet.training.optimizers import ConvMuon
from keras_googlenet.training.progress import Progress

BATCH = 32
RATE = 1e-3
ADAM_SHARE = 0.05
# With enough photos of every class, their labels make up this share of the target.
LABEL_SHARE, MIN_CLASS_PHOTOS = 0.5, 20
# Least squares already fits the early layers well, since their large maps give it many samples.
FROZEN_MACS = 0.5
# A large input learns from crops of this share of its side, which cost half.
CROP, LARGE_SIDE = 160 / 224, 192
WHOLE_AREA = (0.4, 0.85)


class Teacher:
    """Gives random views of the training photos with target probabilities, computed only once."""

    def __init__(self, graph: Graph, labels: Labels, data: Dataset, options: ExportOptions) -> None:
        self.graph, self.data, self.seed = graph, data, options.seed
        self._mirror = options.mirror and data.augmentation.flip
        self._targets: dict[tuple[Size, int], np.ndarray] = {}
        outputs = match_classes(data.labels, labels)
        self._outputs = np.array([outputs[label] for label in data.labels], int)
        # Labels for a few classes, or a few photos of each, would pull the model off the others.
        plenty = len(data.labelled("train")) >= MIN_CLASS_PHOTOS * len(labels)
        self.uses_labels = plenty and len(data.labels) == len(labels)
        self._label_share = LABEL_SHARE * self.uses_labels

    def lessons(self, size: Size, scale: float = 1.0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields endless batches for a student of input `size`, cropped to `scale` of it."""
        own, theirs = _scaled(self.graph.size, scale), _scaled(size, scale)
        if self.uses_labels and scale == 1 and self.graph.takes_any_size and min(own) >= LARGE_SIDE:
            own = max(theirs, _scaled(own, CROP))  # Half the cost; the labels cover what it misses.
        model = build(self.graph.resized(own), dtype=compute_policy())
        own_views = None
        for step, (pixels, classes) in enumerate(self._views(theirs, scale)):
            if (own, step) not in self._targets:
                if own != theirs:
                    own_views = own_views or self._views(own, scale, step)
                logits = model.predict_on_batch(next(own_views)[0] if own_views else pixels)
                targets = np.array(tf.nn.softmax(logits.astype(np.float32)))
                rows = np.flatnonzero(classes >= 0)
                targets[rows] *= 1 - self._label_share
                targets[rows, self._outputs[classes[rows]]] += self._label_share
                self._targets[own, step] = targets
            yield pixels, self._targets[own, step]

    def pixels(self, size: Size, batches: int) -> np.ndarray:
        """Returns some batches of views, without targets, as one uint8 array."""
        views = itertools.islice(self._views(size), batches)
        return np.concatenate([pixels.astype(np.uint8) for pixels, _ in views])

    def _views(
        self, size: Size, scale: float = 1.0, first: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        augmentation = Augmentation(
            area=(WHOLE_AREA[0] * scale**2, WHOLE_AREA[1] * scale), flip=self._mirror
        )
        stream = self.data.random_views(
            self.data.splits["train"], size, BATCH, augmentation, self.seed + 1, first
        )
        return iter(stream.as_numpy_iterator())

    def distill(self, student: Graph, steps: int, rate: float = RATE) -> Graph:
        scale = CROP if student.takes_any_size and min(student.size) >= LARGE_SIDE else 1.0
        model = build(student.resized(_scaled(student.size, scale)), dtype=compute_policy())
        cost, spent = count_cost(model), 0
        for layer in cost.layers:
            spent += layer.macs
            if layer.macs and spent < FROZEN_MACS * cost.macs:
                model.get_layer(layer.name).trainable = False
        optimizer = ConvMuon(
            cosine_schedule(rate if self.uses_labels else rate / 3, steps), ADAM_SHARE
        )
        model.compile(
            optimizer, keras.losses.CategoricalCrossentropy(from_logits=True), jit_compile=False
        )
        lessons = self.lessons(student.size, scale)
        model.fit(
            lessons,
            steps_per_epoch=steps,
            shuffle=False,
            verbose=0,
            callbacks=[Progress("Distilling")],
        )
        return student.with_weights_of(model)


def _scaled(size: Size, scale: float) -> Size:
    return (
        size if scale == 1 else (round(size[0] * scale / 16) * 16, round(size[1] * scale / 16) * 16)
    )
