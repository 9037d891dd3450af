"""Scores a model on labelled photos."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import Labels, match_classes
from keras_googlenet.core.progress import track
from keras_googlenet.data.photos import Photo
from keras_googlenet.inference.prediction import Predictor

Z_95 = 1.96


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One photo's result. `truth` and `predicted` index the model's labels."""

    image: str
    truth: int
    predicted: int
    probability: float
    in_top5: bool


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A model's results on some photos. Accuracies are fractions.

    Attributes:
        skipped: The photos that could not be read, each with the reason.
    """

    labels: Labels
    outcomes: tuple[Outcome, ...]
    skipped: dict[str, str]

    @property
    def count(self) -> int:
        return len(self.outcomes)

    @property
    def correct(self) -> int:
        return sum(outcome.predicted == outcome.truth for outcome in self.outcomes)

    @property
    def top1(self) -> float:
        return self.correct / self.count

    @property
    def top5(self) -> float:
        return sum(outcome.in_top5 for outcome in self.outcomes) / self.count

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval for top-1."""
        pull = Z_95**2 / self.count
        spread = math.sqrt(pull * self.top1 * (1 - self.top1) + pull**2 / 4)
        low, high = ((self.top1 + pull / 2 + sign * spread) / (1 + pull) for sign in (-1, 1))
        return max(low, 0.0), min(high, 1.0)

    def summary(self) -> dict[str, Any]:
        totals = collections.Counter(outcome.truth for outcome in self.outcomes)
        guesses = collections.Counter(outcome.predicted for outcome in self.outcomes)
        hits = collections.Counter(o.truth for o in self.outcomes if o.predicted == o.truth)
        return {
            "top1": self.top1,
            "top5": self.top5,
            "count": self.count,
            "correct": self.correct,
            "top1_interval": list(self.interval),
            "per_class": {
                self.labels[index]: {
                    "count": count,
                    "top1": hits[index] / count,
                    "precision": hits[index] / guesses[index] if guesses[index] else None,
                }
                for index, count in sorted(totals.items())
            },
            "skipped": self.skipped,
        }


def true_classes(photos: Sequence[Photo], labels: Labels) -> np.ndarray:
    """Returns each photo's index among a model's labels, or -1 if it has no class."""
    indices = match_classes(sorted({photo.labels[0] for photo in photos if photo.labels}), labels)
    return np.array([indices[photo.labels[0]] if photo.labels else -1 for photo in photos], int)


def evaluate_photos(model: Predictor, photos: Sequence[Photo]) -> Evaluation:
    """Classifies the photos that have a class. Their folders may be any subset of the labels."""
    labelled = [photo for photo in photos if photo.labels]
    rows = model.probabilities(photo.source for photo in labelled)
    return tally(model.labels, labelled, track(rows, "Evaluating", len(labelled)))


def tally(labels: Labels, photos: Sequence[Photo], rows: Iterable[Any]) -> Evaluation:
    """Scores one row of probabilities, or one `UnreadableImageError`, for each photo."""
    outcomes, skipped = [], {}
    for photo, truth, row in zip(photos, true_classes(photos, labels).tolist(), rows, strict=True):
        if not isinstance(row, np.ndarray):
            skipped[photo.name] = row.reason
        elif truth >= 0:
            best = np.argsort(-row, kind="stable")[:5].tolist()
            outcomes.append(Outcome(photo.name, truth, best[0], float(row[best[0]]), truth in best))
    if not outcomes:
        raise UsageError(
            "Found no readable photos in class folders. Scoring needs one folder a class."
        )
    return Evaluation(labels, tuple(outcomes), skipped)
