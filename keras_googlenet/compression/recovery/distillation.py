"""Trains every layer of a graph that was cut, through `model.fit`, on fresh views of the photos."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_googlenet.compression.candidates import Judge
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization.equalization import equalize
from keras_googlenet.compression.recovery.imitation import imitate
from keras_googlenet.core.spec import Size
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.training.compiling import cosine_schedule
from keras_googlenet.training.hardware import compute_policy
from keras_googlenet.training.optimizers import ConvMuon
from keras_googlenet.training.progress import Progress

BATCH = 32
RATE, ADAM_SHARE, SMOOTHING = 2e-3, 0.1, 0.1
# A student of up to these MACs gets all the steps. A larger one gets about the same time.
STEPS, STUDENT_MACS, LEAST_STEPS = 600, 2e8, 100
MAX_EPOCHS = 30
# Labels for a few classes, or a few photos of each, would pull the model off the others.
MIN_CLASS_PHOTOS = 20


class Teacher:
    """Teaches from the labels if there are enough, and else from the trained model's answers."""

    def __init__(self, graph: Graph, judge: Judge, options: ExportOptions) -> None:
        self.graph, self.judge, self.data, self.options = graph, judge, judge.data, options
        counts = self.data.marks(self.data.labelled("train")).sum(0)
        self.uses_labels = bool(counts.all() and counts.mean() >= MIN_CLASS_PHOTOS)
        self._photos = (
            self.data.labelled("train") if self.uses_labels else self.data.splits["train"]
        )

    def steps(self, student: Graph) -> int:
        if self.options.distill_steps is not None:
            return self.options.distill_steps
        share = min(1, STUDENT_MACS / student.macs)
        steps = max(LEAST_STEPS, round(share * STEPS))
        return min(steps, -(-MAX_EPOCHS * len(self._photos) // BATCH))

    def distill(self, student: Graph, steps: int, rate: float = RATE) -> Graph:
        student = equalize(student, self.judge.samples.calibration(student.size))
        model = build(student, compute_policy())
        # A short run has no time to come back from large steps, and few photos mislead it.
        peak = rate * min(1, steps / STEPS) ** 0.5 / (1 if self.uses_labels else 3)
        optimizer = ConvMuon(cosine_schedule(peak, steps), ADAM_SHARE)
        lessons, loss = self.lessons(student.size), self.judge.task.imitation_loss
        imitate(model, lessons, steps, optimizer, loss, [Progress("Training the smaller model")])
        return student.with_weights_of(model)

    def lessons(self, size: Size) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields endless batches of views and their target probabilities."""
        if self.uses_labels:
            blind = np.float32(self.data.marks(self._photos).mean())
            for pixels, marks in self._views(size):
                yield pixels, (1 - SMOOTHING) * marks.astype(np.float32) + SMOOTHING * blind
        model = build(self.graph, compute_policy())
        for (pixels, _), (own, _) in zip(*map(self._views, (size, self.graph.size)), strict=True):
            yield pixels, self.judge.task.activate(model.predict_on_batch(own).astype(np.float32))

    def pixels(self, size: Size, batches: int) -> np.ndarray:
        """Returns some batches of views, without targets, as one uint8 array."""
        views = itertools.islice(self._views(size), batches)
        return np.concatenate([pixels.astype(np.uint8) for pixels, _ in views])

    def _views(self, size: Size) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        spec, marks = self.data.spec, self.data.marks(self._photos)
        views, seed = Augmentation(flip=spec.mirror).framed(spec.framing), self.options.seed + 1
        stream = self.data.random_views(self._photos, [marks], size, BATCH, views, seed)
        return iter(stream.as_numpy_iterator())
