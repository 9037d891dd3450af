"""Any number of labels a photo: a sigmoid and a threshold for each, scored by mAP and F1."""

from typing import Any

import numpy as np

from keras_googlenet.core.spec import PROBABILITIES, ModelSpec
from keras_googlenet.inference.outputs import sigmoid
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks.classification.task import (
    FISHER_TEMPERATURE,
    Classification,
    Ranked,
    listed,
)
from keras_googlenet.tasks.comparison import Comparison
from keras_googlenet.tasks.evaluation import (
    FOLDS,
    Evaluation,
    Mistake,
    jackknife,
    normal_interval,
    ratio,
)


def average_precision(scores: np.ndarray, marks: np.ndarray) -> float:
    """Returns one label's mean precision over its photos. Equal scores count as one rank."""
    ordered, positives = np.sort(scores), np.sort(scores[marks > 0])
    found = len(positives) - np.searchsorted(positives, positives)
    return float((found / (len(ordered) - np.searchsorted(ordered, positives))).mean())


def mean_average_precision(answers: np.ndarray, marks: np.ndarray) -> float:
    shown = np.flatnonzero((marks > 0).any(0))
    return sum(average_precision(answers[:, i], marks[:, i]) for i in shown) / max(len(shown), 1)


class MeanPrecision(Evaluation):
    """Has `map` and `f1`. Both are means over the labels that have photos."""

    title = "mAP"
    meaning = (
        "mAP is the mean, over the labels, of how well the photos are ranked. It is 100% if every "
        "photo with a label scores over every photo without it. F1 weighs precision and recall."
    )

    @property
    def _picks(self) -> np.ndarray:
        return np.asarray(self.answers >= self.spec.sure_from)

    @property
    def errors(self) -> np.ndarray:
        return np.asarray((self._picks != self.marks).any(1), int)

    @property
    def map(self) -> float:
        return mean_average_precision(self.answers, self.marks)

    score = map

    @property
    def f1(self) -> float:
        return float(np.mean([row["f1"] or 0 for row in self.per_class().values()] or 0))

    @property
    def interval(self) -> tuple[float, float]:
        score, error = jackknife(
            lambda kept: mean_average_precision(self.answers[kept], self.marks[kept]), self.groups
        )
        return normal_interval(score, error, self.count)

    def figures(self) -> dict[str, Any]:
        return {"map": self.map, "f1": self.f1, "map_interval": list(self.interval)}

    def plainly(self) -> str:
        return f"It gets every label right in about {100 * self.right.mean():.0f} photos in 100."

    def aside(self) -> str:
        return f", {self.f1:.1%} F1"

    def per_class(self) -> dict[str, dict[str, float | None]]:
        totals, guesses = self.marks.sum(0), self._picks.sum(0)
        hits = (self._picks & (self.marks > 0)).sum(0)
        return {
            self.spec.labels[i]: {
                "count": int(totals[i]),
                "ap": average_precision(self.answers[:, i], self.marks[:, i]),
                "f1": ratio(2 * hits[i], totals[i] + guesses[i]),
                "precision": ratio(hits[i], guesses[i]),
                "recall": ratio(hits[i], totals[i]),
            }
            for i in np.flatnonzero(totals)
        }

    def mistakes(self) -> list[Mistake]:
        gaps = abs(self.answers - self.marks) * (self._picks != self.marks)
        found = []
        for row in np.argsort(-gaps.max(1), kind="stable")[: (~self.right).sum()]:
            label = int(gaps[row].argmax())
            truth, named = (label, None) if self.marks[row, label] else (None, label)
            found.append(
                Mistake(self.photos[row].name, truth, named, float(self.answers[row, label]))
            )
        return found

    def skill(self) -> tuple[float, float, float]:
        random = np.random.default_rng(0)
        guesses = [
            mean_average_precision(random.random(self.marks.shape), self.marks)
            for _ in range(FOLDS)
        ]
        return self.map, float(np.mean(guesses)), max(guesses)


class MultiLabel(Classification):
    activation, metric, evaluation = "sigmoid", "map", MeanPrecision
    description = "One probability for each label. A photo may have several labels, or none."
    # A photo that is turned away loses all its labels, which costs recall, so few may be.
    unsure_logit, familiar_share = -12.0, 0.995

    def activate(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits)

    def log_loss(self, wanted: np.ndarray, answers: np.ndarray) -> np.ndarray:
        each = wanted * np.log(answers + 1e-7) + (1 - wanted) * np.log(1 - answers + 1e-7)
        return np.asarray(-each.sum(1))

    def picks(self, answers: np.ndarray) -> np.ndarray:
        return answers >= 0.5

    def compare(
        self,
        reference: np.ndarray,
        answers: np.ndarray,
        marks: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> Comparison:
        before, after = self.picks(reference), self.picks(answers)
        # For each label that a photo has, so that the limits mean what they do for one.
        usual = max(1, reference.sum(1).mean())
        divergence = self.log_loss(reference, answers) - self.log_loss(reference, reference)
        regrets = (abs(2 * reference - 1) * (before != after)).sum(1) / usual
        result = Comparison.of(before, after, marks, regrets, float(divergence.mean() / usual))
        if not result.labelled:
            return result
        known = marks[:, 0] >= 0

        def drop(kept: np.ndarray) -> float:
            rows = known & kept
            old, new = (mean_average_precision(a[rows], marks[rows]) for a in (reference, answers))
            return old - new

        measured = jackknife(drop, np.arange(len(marks)) if groups is None else groups)
        return result.measured(measured, measured)

    def thresholds(self, answers: np.ndarray, marks: np.ndarray) -> tuple[float, ...]:
        """For calibrated scores, half of the best F1 is the threshold that gives it.

        That varies far less than the best threshold itself (Lipton et al., 2014).
        """
        chosen = []
        for scores, truth in zip(answers.T, marks.T, strict=True):
            hits = np.cumsum(truth[np.argsort(-scores)])
            f1 = 2 * hits / (np.arange(1, len(hits) + 1) + hits[-1])
            chosen.append(float(max(f1.max() / 2, 0.1)) if hits[-1] else 0.5)
        return tuple(chosen)

    def decode(self, model: Predictor, row: np.ndarray, top: int) -> tuple[Ranked, Ranked]:
        shown = [p for place, p in enumerate(model.rank(row, len(row))) if p.sure or place < top]
        return shown, [prediction for prediction in shown if prediction.sure]

    def describe(self, shown: Ranked) -> str:
        sure = [prediction for prediction in shown if prediction.sure]
        return listed(sure) or f"not sure of any label ({listed(shown)})"

    def targets(self, marks: np.ndarray) -> np.ndarray:
        return marks.astype(np.float32)

    def to_logits(self, answers: Any) -> Any:
        from keras import ops

        return ops.log(answers + 1e-6) - ops.log(1 - answers + 1e-6)

    def first_logits(self, marks: np.ndarray) -> np.ndarray:
        """Most labels are absent from most photos. A head that knows this spares the backbone."""
        present = marks.sum(0)
        return np.asarray(np.log((present + 1) / (len(marks) - present + 1)))

    def losses(self, spec: ModelSpec, units: int) -> tuple[Any, list[Any]]:
        from keras import losses, metrics

        from_logits = spec.outputs != PROBABILITIES
        precision = metrics.AUC(
            curve="PR",
            name=self.metric,
            multi_label=True,
            num_labels=units,
            from_logits=from_logits,
        )
        return losses.BinaryCrossentropy(from_logits), [precision]

    def blind(self, marks: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        shares = np.average(marks, 0, weights)[None]
        return float(marks.mean()), float(self.log_loss(shares, shares)[0] / marks.shape[1])

    def imitation_loss(self, wanted: Any, logits: Any) -> Any:
        import tensorflow as tf

        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits), -1)

    def fisher_direction(self, logits: Any, noise: Any) -> Any:
        import tensorflow as tf

        logits /= FISHER_TEMPERATURE
        return tf.sqrt(tf.sigmoid(logits) * tf.sigmoid(-logits)) * noise
