"""Boxes: a head for each cell of three maps, scored by mAP50."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import Labels, match_classes
from keras_googlenet.core.spec import BOX_THRESHOLD, ModelSpec, Size
from keras_googlenet.data.photos import Photo
from keras_googlenet.images import decoding
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.inference import boxes
from keras_googlenet.inference.boxes import LABEL_COLUMN, SCORE_COLUMN, present
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks.comparison import Comparison
from keras_googlenet.tasks.detection.matching import CROWD, NOTHING, OVERLAPS, Matches
from keras_googlenet.tasks.detection.scoring import LUCK, BoxPrecision
from keras_googlenet.tasks.detection.views import random_view
from keras_googlenet.tasks.evaluation import jackknife
from keras_googlenet.tasks.task import Answer, Recovery, Task

# F1 is flat near its peak, so the threshold is the middle of what comes this close to it.
NEAR_BEST = 0.98
# How much a box's place matters beside its score.
PLACE_WEIGHT = 2.0


class Detection(Task):
    metric, evaluation = "map50", BoxPrecision
    columns = ("label", "score", "left", "top", "right", "bottom")
    recipes = {"fine-tune": "detector-fine-tune", "scratch": "detector-scratch"}  # noqa: RUF012
    # A detector gains from every step, and loses from the lightest cut.
    recovery = Recovery(
        rungs=(8e8,),
        light_cut=0.0,
        batch=8,
        steps=1500,
        rounds=1,
        student_macs=8e8,
        max_epochs=60,
        rate=3e-3,
        matches_teacher=True,
        frozen=("conv",),
        least_class_photos=0,
    )

    def marks(self, photos: Sequence[Photo], labels: Labels) -> np.ndarray:
        """Returns an array of arrays, with None for a photo that nobody has labelled."""
        indices = match_classes(sorted({n for p in photos for n in p.labels or ()}), labels)
        marks = np.empty(len(photos), object)
        for place, photo in enumerate(photos):
            if photo.labels is None:
                continue
            if photo.boxes is None:
                raise UsageError(f"{photo.name} has no boxes, and this model is a detector.")
            rows = [
                (*b.corners, indices[b.label], CROWD if b.crowd else b.ignored) for b in photo.boxes
            ]
            marks[place] = np.array(rows, float).reshape(-1, 6)
        return marks

    def compare(
        self,
        reference: np.ndarray,
        answers: np.ndarray,
        marks: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> Comparison:
        """Without labels, the reference's own boxes stand for the truth."""
        groups = np.arange(len(marks)) if groups is None else groups
        known = np.array([truth is not None for truth in marks])

        def against(truth: Any, kept: np.ndarray) -> tuple[Matches, Matches, tuple[float, float]]:
            old, new = (Matches.of(a[kept], truth, OVERLAPS[:1]) for a in (reference, answers))
            return old, new, jackknife(lambda k: old.map50(k) - new.map50(k), groups[kept])

        old, new, drop = against([*map(self.as_marks, reference)], np.ones_like(known))
        regret = max(drop[0], 0)
        if known.any():
            old, new, drop = against(marks[known], known)
        was, now = (matches.outcomes(BOX_THRESHOLD)[1] for matches in (old, new))
        return Comparison(
            len(marks),
            sum(_counts(a) != _counts(b) for a, b in zip(reference, answers, strict=True)),
            int(known.sum()),
            int((was & ~now).sum()),
            int((now & ~was).sum()),
            bool(known.any()),
            bool(was.any() and not len(new.rows)),
            *drop,
            *drop,
            2 * regret,
            regret,
            "objects",
        )

    def gap(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns the score that a typical box loses to the other answer's nearest, if any."""
        lost, weight = 0.0, 1e-9
        for pair in (*zip(first, second, strict=True), *zip(second, first, strict=True)):
            own, other = map(present, pair)
            near = boxes.class_overlaps(own, other)
            scores, theirs = own[:, SCORE_COLUMN], near * other[:, SCORE_COLUMN]
            lost += scores @ (scores - theirs.max(1, initial=0)).clip(0)
            weight += scores.sum()
        return float(lost / weight)

    def is_constant(self, answers: np.ndarray) -> bool:
        return not answers[..., SCORE_COLUMN].any()

    def thresholds(self, answers: np.ndarray, marks: np.ndarray) -> tuple[float, ...]:
        """Returns the one threshold, for all classes, that gives about the best F1."""
        matches = Matches.of(answers, marks, OVERLAPS[:1])
        right, wrong = np.cumsum(matches.found >= 0), np.cumsum(matches.found == NOTHING)
        if not right.any():
            return ()
        f1 = right / (right + wrong + len(matches.objects))
        good = matches.rows[f1 >= NEAR_BEST * f1.max(), SCORE_COLUMN]
        return (round(float(good.min() + good.max()) / 2, 3),)

    def answer(self, model: Predictor, row: np.ndarray, photo: decoding.Source, top: int) -> Answer:
        found = boxes.detections(row, model.spec, decoding.geometry(photo)[0])
        rounded = [(d.label, round(d.score, 4), [round(side, 1) for side in d.box]) for d in found]
        words = (f"{d.label} {d.score:.0%} at {[round(side) for side in d.box]}" for d in found)
        return Answer(
            {"detections": [{"label": n, "score": s, "box": box} for n, s, box in rounded]},
            ", ".join(words) or "nothing found",
            [(name, score, *box) for name, score, box in rounded],
            found,
        )

    def targets(self, marks: np.ndarray) -> np.ndarray:
        return marks

    def view(
        self,
        image: Image.Image,
        target: np.ndarray | None,
        size: Size,
        augmentation: Augmentation,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        marks = np.zeros((0, 6)) if target is None else target
        return random_view(image, marks, size, augmentation, random)

    def stack(self, targets: Sequence[Any]) -> np.ndarray:
        rows = [np.zeros((0, 6)) if target is None else target for target in targets]
        batch = np.full((len(rows), max(1, *map(len, rows)), 6), -1, np.float32)
        for padded, own in zip(batch, rows, strict=True):
            padded[: len(own)] = own
        return batch

    def as_marks(self, answer: np.ndarray) -> np.ndarray:
        """Takes a model's boxes for objects. Those that it doubts count neither way."""
        rows = answer[answer[:, SCORE_COLUMN] >= BOX_THRESHOLD / 2]
        doubted = rows[:, SCORE_COLUMN] < BOX_THRESHOLD
        return np.column_stack([rows[:, :4], rows[:, LABEL_COLUMN], doubted]).astype(float)

    def network(self, family: Any, classes: int, **options: Any) -> Callable[..., Any]:
        from keras_googlenet.models import catalog
        from keras_googlenet.models.detector import GoogLeNetDetector

        if family is not catalog.NETWORKS[catalog.DEFAULT]:
            raise UsageError("The detector is built on GoogLeNet. Leave out --model.")
        del options["auxiliary"]
        return functools.partial(GoogLeNetDetector, classes, **options)

    def ending(self, graph: Any) -> Any:
        return graph

    def losses(self, spec: ModelSpec, units: int) -> tuple[Any, list[Any]]:
        from keras_googlenet.tasks.detection.learning import BoxLoss, MeanAveragePrecision

        return BoxLoss(spec.size), [MeanAveragePrecision(spec.size, len(spec.labels), self.metric)]

    def blind(self, presence: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        return LUCK / 10, 0.0

    def smoothed(self, targets: np.ndarray, presence: np.ndarray) -> np.ndarray:
        return targets

    def taught(self, logits: np.ndarray, size: Size) -> np.ndarray:
        answers = (boxes.decode(x[:, :4], x[:, 4:], size, BOX_THRESHOLD / 2) for x in logits)
        return self.stack([*map(self.as_marks, answers)])

    def student_loss(self, size: Size) -> Any:
        from keras_googlenet.tasks.detection.learning import BoxLoss

        return BoxLoss(size)

    def fisher_direction(self, logits: Any, noise: Any) -> Any:
        """The focal loss all but ignores a cell that scores low, and so does this."""
        import tensorflow as tf

        scores = tf.sigmoid(logits[..., 4:])
        place = PLACE_WEIGHT * tf.reduce_max(scores, -1, keepdims=True) * noise[..., :4]
        return tf.concat([place, scores * tf.sqrt(1 - scores) * noise[..., 4:]], -1)


def _counts(answer: np.ndarray) -> collections.Counter[float]:
    """Two answers agree if they count as many of each class."""
    return collections.Counter(answer[answer[:, SCORE_COLUMN] >= BOX_THRESHOLD, LABEL_COLUMN])
