"""One label a photo: a softmax, scored by top-1."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import Labels
from keras_googlenet.core.spec import PROBABILITIES, ModelSpec
from keras_googlenet.data.photos import Photo
from keras_googlenet.inference.outputs import softmax
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks.classification.task import (
    FISHER_TEMPERATURE,
    Classification,
    Ranked,
    listed,
)
from keras_googlenet.tasks.comparison import Comparison, mean_and_error
from keras_googlenet.tasks.evaluation import Evaluation, Mistake, ratio, wilson_interval

# A calibrated classifier's Brier score is about this multiple of its error rate.
BRIER_PER_ERROR = 1.4


class Accuracy(Evaluation):
    """Has `top1`, `top5` and the number `correct`."""

    title = "top-1"
    meaning = "Top-1 is the share of photos whose likeliest label is the right one."

    @property
    def errors(self) -> np.ndarray:
        return np.asarray(self.answers.argmax(1) != self.marks.argmax(1), int)

    @property
    def correct(self) -> int:
        return int(self.right.sum())

    @property
    def top1(self) -> float:
        return float(self.right.mean())

    score = top1

    @property
    def top5(self) -> float:
        best = np.argsort(-self.answers, 1, kind="stable")[:, :5]
        return float(np.take_along_axis(self.marks, best, 1).any(1).mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, for as many independent photos as the groups of near copies are worth."""
        errors = self.right - self.top1
        spread = np.square(np.bincount(self.groups, errors)).sum() / (errors @ errors or 1)
        return wilson_interval(self.top1, self.count / max(spread, 1))

    def figures(self) -> dict[str, Any]:
        counts = {"correct": self.correct, "top1_interval": list(self.interval)}
        return {"top1": self.top1, "top5": self.top5} | counts

    def aside(self) -> str:
        return f", {self.top5:.1%} top-5" * (len(self.spec.labels) > 5)

    def per_class(self) -> dict[str, dict[str, float | None]]:
        totals, hits = self.marks.sum(0), self.marks[self.right].sum(0)
        guesses = np.bincount(self.answers.argmax(1), minlength=len(totals))
        return {
            self.spec.labels[i]: {
                "count": int(totals[i]),
                "top1": ratio(hits[i], totals[i]),
                "precision": ratio(hits[i], guesses[i]),
            }
            for i in np.flatnonzero(totals)
        }

    def confusion(self) -> list[list[int]]:
        pairs = zip(self.marks.argmax(1).tolist(), self.answers.argmax(1).tolist(), strict=True)
        return [[*pair, count] for pair, count in sorted(collections.Counter(pairs).items())]

    def mistakes(self) -> list[Mistake]:
        wrong = self.part(~self.right)
        found = (
            Mistake(photo.name, int(marks.argmax()), int(row.argmax()), float(row.max()))
            for photo, marks, row in zip(wrong.photos, wrong.marks, wrong.answers, strict=True)
        )
        return sorted(found, key=lambda mistake: -mistake.probability)

    def skill(self) -> tuple[float, float, float]:
        totals, hits = self.marks.sum(0), self.marks[self.right].sum(0)
        totals, hits = totals[totals > 0], hits[totals > 0]
        # One fixed answer gets one of the classes that are present.
        chance = 1 / len(totals)
        luck = 2 * (chance * (1 - chance) * (1 / totals).sum()) ** 0.5 / len(totals)
        return float((hits / totals).mean()), chance, float(min(chance + luck, (1 + chance) / 2))


class SingleLabel(Classification):
    activation, metric, evaluation = "softmax", "accuracy", Accuracy
    description = "One probability for each label. They sum to 1."
    unsure_logit, familiar_share = 0.0, 0.955

    def marks(self, photos: Sequence[Photo], labels: Labels) -> np.ndarray:
        for photo in photos:
            if photo.labels is not None and len(photo.labels) != 1:
                raise UsageError(
                    f"{photo.name} has {len(photo.labels)} labels, and this model gives one a "
                    "photo. Train a model on this data, or give each photo one label."
                )
        return super().marks(photos, labels)

    def activate(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits)

    def log_loss(self, wanted: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.asarray(-(wanted * np.log(answers + 1e-7)).sum(1))

    def picks(self, answers: np.ndarray) -> np.ndarray:
        return np.asarray(np.arange(answers.shape[1]) == answers.argmax(1)[:, None])

    def compare(
        self,
        reference: np.ndarray,
        answers: np.ndarray,
        marks: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> Comparison:
        before, after = self.picks(reference), self.picks(answers)
        divergence = self.log_loss(reference, answers) - self.log_loss(reference, reference)
        regrets = reference[before] - reference[after]
        result = Comparison.of(before, after, marks, regrets, float(divergence.mean()))
        if not (count := result.labelled):
            return result
        known = marks[:, 0] >= 0
        old, new = (
            self._expected_errors(each[known], marks[known]) for each in (reference, answers)
        )
        counted = (
            (result.lost - result.gained) / count,
            (result.lost + result.gained) ** 0.5 / count,
        )
        return result.measured(
            counted, mean_and_error(new - old, None if groups is None else groups[known])
        )

    def _expected_errors(self, answers: np.ndarray, marks: np.ndarray) -> np.ndarray:
        """Calibrates first, or a model would seem to gain by being less sure of itself."""
        logits = np.log(answers + np.finfo(np.float32).tiny)
        answers = softmax(logits / self.fit_temperature(logits, marks))
        return np.asarray(((answers - marks) ** 2).sum(1) / BRIER_PER_ERROR)

    def thresholds(self, answers: np.ndarray, marks: np.ndarray) -> tuple[float, ...]:
        return ()  # Calibrated probabilities mean the same for every class and every set.

    def decode(self, model: Predictor, row: np.ndarray, top: int) -> tuple[Ranked, Ranked]:
        shown = model.rank(row, top)
        return shown, shown[:1]

    def describe(self, shown: Ranked) -> str:
        return listed(shown) if shown[0].sure else f"not sure ({listed(shown)})"

    def targets(self, marks: np.ndarray) -> np.ndarray:
        return np.where(marks[:, 0] < 0, -1, marks.argmax(1)).astype(np.int32)

    def to_logits(self, answers: Any) -> Any:
        from keras import ops

        return ops.log(answers + 1e-6)

    def losses(self, spec: ModelSpec, units: int) -> tuple[Any, list[Any]]:
        from keras import losses, metrics

        from_logits = spec.outputs != PROBABILITIES
        if units > 1:
            return losses.SparseCategoricalCrossentropy(from_logits), [self.metric]
        accuracy = metrics.BinaryAccuracy(self.metric, threshold=0 if from_logits else 0.5)
        return losses.BinaryCrossentropy(from_logits), [accuracy]

    def blind(self, marks: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        shares = np.bincount(marks.argmax(1), weights) / weights.sum()
        return float(marks.mean(0).max()), float(-shares @ np.log(shares + 1e-12))

    def imitation_loss(self, wanted: Any, logits: Any) -> Any:
        import tensorflow as tf

        return tf.nn.softmax_cross_entropy_with_logits(wanted, logits)

    def fisher_direction(self, logits: Any, noise: Any) -> Any:
        import tensorflow as tf

        soft = tf.nn.softmax(logits / FISHER_TEMPERATURE)
        direction = tf.sqrt(soft) * noise
        return direction - soft * tf.reduce_sum(direction, 1, keepdims=True)
