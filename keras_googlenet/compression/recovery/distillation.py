"""Trains a graph that was cut, through `model.fit`, on fresh views of the photos."""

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
from keras_googlenet.training.watchdog import RequireFinite

ADAM_SHARE = 0.1
LEAST_STEPS = 100


class Teacher:
    """Teaches from the labels if there are enough, and else from the trained model's answers."""

    def __init__(self, graph: Graph, judge: Judge, options: ExportOptions, epochs: int = 0) -> None:
        """Takes the trained graph, and the epochs that it had if known."""
        self.graph, self.judge, self.data, self.options = graph, judge, judge.data, options
        self.recovery = judge.task.recovery
        self.rounds = self.recovery.rounds if options.distill_steps is None else 1
        self._least_epochs = epochs * self.recovery.matches_teacher
        counts = self.data.presence(self.data.labelled("train")).sum(0)
        self.uses_labels = bool(counts.all() and counts.mean() >= self.recovery.least_class_photos)
        self._photos = (
            self.data.labelled("train") if self.uses_labels else self.data.splits["train"]
        )

    def steps(self, student: Graph) -> int:
        if self.options.distill_steps is not None:
            return self.options.distill_steps
        usual, photos = self.recovery, len(self._photos)
        steps = max(LEAST_STEPS, round(usual.steps * min(1, usual.student_macs / student.macs)))
        steps = min(steps, -(-usual.max_epochs * photos // usual.batch))
        return max(steps, self._least_epochs * photos // usual.batch)

    def distill(self, student: Graph, steps: int, turn: int = 0) -> Graph:
        """Trains for one round. Each `turn` has views of its own."""
        student = equalize(student, self.judge.samples.calibration(student.size))
        model, usual = build(student, compute_policy()), self.recovery
        for layer in model.layers:
            layer.trainable = not layer.name.startswith(usual.frozen)
        # A short run has no time to come back from large steps, and few photos mislead it.
        peak = usual.rate * min(1, steps / usual.steps) ** 0.5 / (1 if self.uses_labels else 3)
        optimizer = ConvMuon(cosine_schedule(peak, steps), ADAM_SHARE)
        lessons, loss = self.lessons(student.size, turn), self.judge.task.student_loss(student.size)
        kept = self.judge.samples.kept
        imitate(
            model,
            lessons,
            steps,
            optimizer,
            loss,
            [Progress("Training the smaller model"), RequireFinite()],
            kept and kept / str(turn),
        )
        return student.with_weights_of(model)

    def lessons(self, size: Size, turn: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields endless batches of views, and what to learn from them."""
        task = self.judge.task
        if self.uses_labels:
            presence = self.data.presence(self._photos)
            for pixels, marks in self._views(size, turn):
                yield pixels, task.smoothed(marks, presence)
        model, full = build(self.graph, compute_policy()), self.graph.size
        for (pixels, _), (own, _) in zip(
            self._views(size, turn), self._views(full, turn), strict=True
        ):
            yield pixels, task.taught(model.predict_on_batch(own).astype(np.float32), full)

    def pixels(self, size: Size, batches: int) -> np.ndarray:
        """Returns some batches of views, without targets, as one uint8 array."""
        views = itertools.islice(self._views(size), batches)
        return np.concatenate([pixels.astype(np.uint8) for pixels, _ in views])

    def _views(self, size: Size, turn: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        spec, marks = self.data.spec, self.data.marks(self._photos)
        views, seed = (
            Augmentation(flip=spec.mirror).framed(spec.framing),
            self.options.seed + 1 + turn,
        )
        stream = self.data.random_views(
            self._photos, [marks], size, self.recovery.batch, views, seed
        )
        return iter(stream.as_numpy_iterator())
