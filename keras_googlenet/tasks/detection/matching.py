"""Matches boxes to objects, and computes average precision, both as COCO defines them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_googlenet.inference.boxes import LABEL_COLUMN, SCORE_COLUMN, overlaps, present

TRUE_LABEL, KIND = 4, 5
ORDINARY, IGNORED, CROWD = range(3)
OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MOST_OF_A_CLASS = 100
# What a box is matched to, in place of an object's index.
NOTHING, NEITHER_WAY = -1, -2
# Shares of a photo do not divide exactly, and an overlap of exactly a half must count.
ROUNDING = 1e-9


def match(rows: np.ndarray, marks: np.ndarray, levels: np.ndarray = OVERLAPS) -> np.ndarray:
    """Returns the object that each of one photo's sorted boxes finds at each overlap."""
    near = overlaps(rows.astype(float), marks, marks[:, KIND] == CROWD) + ROUNDING
    near *= rows[:, LABEL_COLUMN, None] == marks[:, TRUE_LABEL]
    ordinary = marks[:, KIND] == ORDINARY
    spared = (near * ~ordinary).max(1, initial=0)[:, None] >= levels
    found, near = np.where(spared, NEITHER_WAY, NOTHING), near * ordinary
    free = np.ones((len(levels), len(marks)), bool)
    for row in np.flatnonzero(near.max(1, initial=0) >= levels[0]):
        offers = near[row] * free
        best, taken = offers.argmax(1), offers.max(1) >= levels
        found[row, taken] = best[taken]
        free[taken, best[taken]] = False
    return found


def average_precision(hits: np.ndarray, misses: np.ndarray, objects: float) -> float:
    """Takes the counts of right and wrong boxes at each score, from the highest down."""
    right, wrong = np.cumsum(hits), np.cumsum(misses)
    precision = np.maximum.accumulate((right / np.maximum(right + wrong, 1))[::-1])[::-1]
    return float(np.append(precision, 0)[np.searchsorted(right / objects, RECALLS)].mean())


@dataclasses.dataclass(frozen=True)
class Matches:
    """The boxes of many photos, best first, and all of their objects that count.

    Attributes:
        rows: The boxes, as in an answer.
        photos: Each box's photo.
        found: For each box and overlap, its index in `objects`, `NOTHING` or `NEITHER_WAY`.
        objects: The ordinary marks.
        owners: Each object's photo.
    """

    rows: np.ndarray
    photos: np.ndarray
    found: np.ndarray
    objects: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(
        cls,
        answers: Sequence[np.ndarray] | np.ndarray,
        marks: Sequence[np.ndarray] | np.ndarray,
        levels: np.ndarray = OVERLAPS,
    ) -> Matches:
        parts, start = [], 0
        for photo, (answer, truth) in enumerate(zip(answers, marks, strict=True)):
            rows = present(answer)
            truth = truth[np.argsort(truth[:, KIND], kind="stable")]
            found, objects = match(rows, truth, levels), truth[truth[:, KIND] == ORDINARY]
            found[found >= 0] += start
            start += len(objects)
            parts.append(
                (rows, np.full(len(rows), photo), found, objects, np.full(len(objects), photo))
            )
        rows, photos, found, objects, owners = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-rows[:, SCORE_COLUMN], kind="stable")
        return cls(rows[order], photos[order], found[order], objects, owners)

    def precisions(self, kept: np.ndarray | None = None) -> dict[int, np.ndarray]:
        """Returns, for each label with objects, its average precision at each overlap."""
        boxes, objects = (
            np.ones(len(photos), bool) if kept is None else kept[photos]
            for photos in (self.photos, self.owners)
        )
        result = {}
        labels, counts = np.unique(self.objects[objects, TRUE_LABEL], return_counts=True)
        for label, count in zip(labels, counts, strict=True):
            own = boxes & (self.rows[:, LABEL_COLUMN] == label)
            columns = self.found[own][places_in_groups(self.photos[own]) < MOST_OF_A_CLASS].T
            result[int(label)] = np.array(
                [average_precision(column >= 0, column == NOTHING, count) for column in columns]
            )
        return result

    def map50(self, kept: np.ndarray | None = None) -> float:
        return float(np.mean([each[0] for each in self.precisions(kept).values()] or 0))

    def outcomes(self, thresholds: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Returns which boxes are false alarms, and which objects are found, over a threshold."""
        labels = self.rows[:, LABEL_COLUMN].astype(int)
        needed = np.take(np.float32(thresholds), labels, mode="clip")
        shown, found = self.rows[:, SCORE_COLUMN] >= needed, self.found[:, 0]
        return shown & (found == NOTHING), np.isin(np.arange(len(self.objects)), found[shown])


def places_in_groups(groups: np.ndarray) -> np.ndarray:
    """Returns how many earlier items each item's group has."""
    order = np.argsort(groups, kind="stable")
    places = np.empty(len(groups), int)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places
