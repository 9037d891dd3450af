"""Trains a compressed graph, through `model.fit`, to answer as the uncompressed one does."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_googlenet.compression.candidates import Judge
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization.equalization import equalize
from keras_googlenet.compression.recovery.imitation import imitate
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import CENTRE, Size
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.training.compiling import cosine_schedule
from keras_googlenet.training.hardware import compute_policy
from keras_googlenet.training.optimizers import ConvMuon
from keras_googlenet.training.progress import Progress

BATCH = 32
RATE = 1e-3
ADAM_SHARE = 0.05
STEPS, TIGHT_STEPS, MAX_EPOCHS = 130, 200, 20
# Distillation cannot recover an expected drop above this.
HOPELESS_DROP = 0.03
# With enough photos of every class, their labels make up this share of the target.
LABEL_SHARE, MIN_CLASS_PHOTOS = 0.5, 20
# Least squares already fits the early layers well, since their large maps give it many samples.
FROZEN_MACS = 0.5
# Where views are crops, a large input learns from this share of its side, which costs half.
CROP, LARGE_SIDE = 160 / 224, 192
CROP_AREA = (0.4, 0.85)


class Teacher:
    """Gives random views of the training photos with target probabilities, computed only once."""

    def __init__(self, graph: Graph, judge: Judge, options: ExportOptions) -> None:
        self.graph, self.judge, self.data, self.options = graph, judge, judge.data, options
        self._targets: dict[tuple[Size, float, int], np.ndarray] = {}
        self._marks = self.data.marks(self.data.splits["train"])
        # Labels for a few classes, or a few photos of each, would pull the model off the others.
        counts = (self._marks > 0).sum(0)
        self.uses_labels = bool(counts.all() and counts.mean() >= MIN_CLASS_PHOTOS)
        usual = min(
            TIGHT_STEPS if options.is_tight else STEPS, -(-MAX_EPOCHS * len(self._marks) // BATCH)
        )
        self.steps = usual if options.distill_steps is None else options.distill_steps

    def recover(self, graph: Graph, last_resort: bool) -> Graph | None:
        """Returns a graph that was cut, distilled if that helps it.

        Returns None if it is not the last resort, and has lost more than can be recovered.
        """
        judge, slack = self.judge, self.options.noise_drop
        before = judge.compare(judge.float_answers(graph))
        if before.expected_drop > HOPELESS_DROP and not last_resort:
            logger.info("  Too much is lost: %s", before.describe())
            return None
        # Training costs minutes, and only adds noise to a model that has lost nothing. Without
        # labels it overfits the few photos, so a larger candidate is the better way out.
        lossy = before.expected_drop > slack and not before.is_as_good(slack)
        if not (lossy and (self.uses_labels or last_resort) and self.steps):
            return graph
        distilled = self.distill(equalize(graph, judge.samples.calibration(graph.size)))
        after = judge.compare(judge.float_answers(distilled))
        closer = self.uses_labels or after.divergence < before.divergence
        return distilled if closer and after.expected_drop < before.expected_drop else graph

    def distill(self, student: Graph, rate: float = RATE) -> Graph:
        scale = CROP if self._crops(student) else 1.0
        model = build(student.resized(_scaled(student.size, scale)), compute_policy())
        cost, spent = student.cost, 0
        for layer in cost.layers:
            spent += layer.macs
            if layer.macs and spent < FROZEN_MACS * cost.macs:
                model.get_layer(layer.name).trainable = False
        schedule = cosine_schedule(rate if self.uses_labels else rate / 3, self.steps)
        lessons, loss = self.lessons(student.size, scale), self.judge.task.imitation_loss
        optimizer = ConvMuon(schedule, ADAM_SHARE)
        imitate(model, lessons, self.steps, optimizer, loss, [Progress("Distilling")])
        return student.with_weights_of(model)

    def lessons(self, size: Size, scale: float = 1.0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields endless batches for a student of input `size`, cropped to `scale` of it."""
        own, theirs = _scaled(self.graph.size, scale), _scaled(size, scale)
        if self.uses_labels and scale == 1 and self._crops(self.graph):
            own = max(theirs, _scaled(own, CROP))  # Half the cost; the labels cover what it misses.
        model = build(self.graph.resized(own), compute_policy())
        own_views = None
        for step, (pixels, marks) in enumerate(self._views(theirs, scale)):
            if (key := (own, scale, step)) not in self._targets:
                if own != theirs:
                    own_views = own_views or self._views(own, scale, step)
                logits = model.predict_on_batch(next(own_views)[0] if own_views else pixels)
                targets = self.judge.task.activate(logits.astype(np.float32))
                share = LABEL_SHARE * self.uses_labels * (marks >= 0)
                self._targets[key] = (targets + share * (marks - targets)).astype(np.float32)
            yield pixels, self._targets[key]

    def pixels(self, size: Size, batches: int) -> np.ndarray:
        """Returns some batches of views, without targets, as one uint8 array."""
        views = itertools.islice(self._views(size), batches)
        return np.concatenate([pixels.astype(np.uint8) for pixels, _ in views])

    def _crops(self, graph: Graph) -> bool:
        large = graph.takes_any_size and min(graph.size) >= LARGE_SIDE
        return large and self.data.spec.framing == CENTRE

    def _views(
        self, size: Size, scale: float = 1.0, first: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        spec, area = self.data.spec, (CROP_AREA[0] * scale**2, CROP_AREA[1] * scale)
        views = Augmentation(flip=spec.mirror).framed(spec.framing, area)
        photos, seed = self.data.splits["train"], self.options.seed + 1
        stream = self.data.random_views(photos, [self._marks], size, BATCH, views, seed, first)
        return iter(stream.as_numpy_iterator())


def _scaled(size: Size, scale: float) -> Size:
    return (
        size if scale == 1 else (round(size[0] * scale / 16) * 16, round(size[1] * scale / 16) * 16)
    )
