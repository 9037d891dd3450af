"""Trains a compressed graph, through `model.fit`, to answer as the uncompressed one does."""

import itertools
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from keras_googlenet.data.augmentation import Augmentation
from keras_googlenet.data.dataset import Dataset
from keras_googlenet.optimization.graph import Graph, build
from keras_googlenet.runtime.images import Size
from keras_googlenet.training.compiling import cosine_schedule
from keras_googlenet.training.hardware import compute_policy
from keras_googlenet.training.optimizers import ConvMuon
from keras_googlenet.training.progress import Progress

BATCH = 32
TEMPERATURE = 2.0
RATE = 8e-4
ADAM_SHARE = 0.02
# A large input learns from crops of this side, which show objects at their usual size for half the cost.
CROP = 160
WHOLE_AREA = (0.4, 1.0)


class Teacher:
    """Gives random views of the training photos with its logits, which it computes only once."""

    def __init__(self, graph: Graph, data: Dataset, seed: int) -> None:
        self.graph, self.data, self.seed = graph, data, seed
        self._logits: dict[tuple[Size, int], np.ndarray] = {}

    def lessons(self, size: Size, scale: float = 1.0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields batches without end, for a student of input `size` that sees `scale` of each side."""
        own, theirs = _scaled(self.graph.size, scale), _scaled(size, scale)
        augmentation = Augmentation(area=(WHOLE_AREA[0] * scale**2, WHOLE_AREA[1] * scale))
        model = build(self.graph.resized(own), dtype=compute_policy())

        def views(view_size: Size, first: int = 0) -> Iterator[np.ndarray]:
            stream = self.data.random_views(
                self.data.splits["train"], view_size, BATCH, augmentation, self.seed + 1, first
            )
            return (pixels for pixels, _ in stream.as_numpy_iterator())

        own_views = None
        for step, pixels in enumerate(views(theirs)):
            if (own, step) not in self._logits:
                if own != theirs:
                    own_views = own_views or views(own, step)
                logits = model.predict_on_batch(next(own_views) if own_views else pixels)
                self._logits[own, step] = logits.astype(np.float32)
            yield pixels, self._logits[own, step]

    def examples(self, size: Size, batches: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns some batches of lessons as two arrays."""
        pixels, logits = zip(
            *((p.astype(np.uint8), z) for p, z in itertools.islice(self.lessons(size), batches)),
            strict=True,
        )
        return np.concatenate(pixels), np.concatenate(logits)

    def distill(self, student: Graph, steps: int, rate: float = RATE) -> Graph:
        scale = CROP / 224 if student.takes_any_size and min(student.size) > CROP else 1.0
        model = build(student.resized(_scaled(student.size, scale)), dtype=compute_policy())
        model.compile(
            ConvMuon(cosine_schedule(rate, steps), ADAM_SHARE), _imitation_loss, jit_compile=False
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


def _imitation_loss(teacher: tf.Tensor, student: tf.Tensor) -> tf.Tensor:
    wanted, given = (
        tf.nn.log_softmax(tf.cast(z, tf.float32) / TEMPERATURE) for z in (teacher, student)
    )
    return tf.reduce_sum(tf.exp(wanted) * (wanted - given), -1)
