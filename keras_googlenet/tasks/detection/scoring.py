"""A detector's results on labelled photos."""

import functools
from operator import itemgetter
from typing import Any

import numpy as np

from keras_googlenet.inference.boxes import LABEL_COLUMN, SCORE_COLUMN, areas, confident
from keras_googlenet.tasks.detection.matching import OVERLAPS, TRUE_LABEL, Matches
from keras_googlenet.tasks.evaluation import (
    Evaluation,
    Mistake,
    jackknife,
    normal_interval,
    ratio,
)

# Boxes that are drawn without a look at the photo stay under this mAP50.
LUCK = 0.02


class BoxPrecision(Evaluation):
    """Has COCO's `map50` and `map`. Precision and recall hold at the model's threshold."""

    title, unit = "mAP50", "Objects"
    meaning = (
        "mAP50 is the mean, over the classes, of how well the boxes are ranked. It is 100% if "
        "every object gets a box that overlaps it by half, and each such box scores over every "
        "wrong one. mAP averages that over overlaps of 50% to 95%."
    )

    @functools.cached_property
    def _matches(self) -> Matches:
        return Matches.of(self.answers, self.marks)

    @functools.cached_property
    def _outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        return self._matches.outcomes(np.array(self.spec.sure_from))

    @functools.cached_property
    def _precisions(self) -> dict[int, np.ndarray]:
        return self._matches.precisions()

    @property
    def map50(self) -> float:
        return float(np.mean([each[0] for each in self._precisions.values()] or 0))

    score = map50

    @property
    def map(self) -> float:
        return float(np.mean([*self._precisions.values()] or 0))

    @functools.cached_property
    def interval(self) -> tuple[float, float]:
        loose = Matches.of(self.answers, self.marks, OVERLAPS[:1])
        return normal_interval(*jackknife(loose.map50, self.groups), self.count)

    @property
    def errors(self) -> np.ndarray:
        (alarms, found), matches = self._outcomes, self._matches
        photos = np.concatenate([matches.photos[alarms], matches.owners[~found]])
        return np.bincount(photos, minlength=self.count)

    @property
    def sure(self) -> float:
        return float(np.mean([len(confident(answer, self.spec)) > 0 for answer in self.answers]))

    def certainty(self, guarded: bool | None = None) -> tuple[str, str]:
        figures = self.figures()
        return "Threshold", (
            f"boxes from a score of {min(self.spec.sure_from):.2f} find "
            f"{figures['recall'] or 0:.1%} of the objects, and {figures['precision'] or 0:.1%} of "
            "them are right"
        )

    def figures(self) -> dict[str, Any]:
        alarms, found = self._outcomes
        return {
            "map50": self.map50,
            "map": self.map,
            "map50_interval": list(self.interval),
            "precision": ratio(found.sum(), found.sum() + alarms.sum()),
            "recall": ratio(found.sum(), len(found)),
        }

    def plainly(self) -> str:
        figures = self.figures()
        return (
            f"It finds about {100 * (figures['recall'] or 0):.0f} objects in 100, and about "
            f"{100 - 100 * (figures['precision'] or 1):.0f} of every 100 boxes are false alarms."
        )

    def aside(self) -> str:
        return f", {self.map:.1%} mAP"

    def per_class(self) -> dict[str, dict[str, float | None]]:
        (alarms, found), matches, rows = self._outcomes, self._matches, {}
        for label, precisions in self._precisions.items():
            own = found[matches.objects[:, TRUE_LABEL] == label]
            wrong = (matches.rows[alarms, LABEL_COLUMN] == label).sum()
            rows[self.spec.labels[label]] = {
                "count": len(own),
                "ap50": float(precisions[0]),
                "ap": float(precisions.mean()),
                "precision": ratio(own.sum(), own.sum() + wrong),
                "recall": ratio(own.sum(), len(own)),
            }
        return rows

    def mistakes(self) -> list[Mistake]:
        """Returns the surest false alarms and the largest misses, in turns."""
        (alarms, found), matches = self._outcomes, self._matches
        wrong = [
            Mistake(
                self.photos[photo].name, None, int(row[LABEL_COLUMN]), row[SCORE_COLUMN], row[:4]
            )
            for photo, row in zip(
                matches.photos[alarms], matches.rows[alarms].tolist(), strict=True
            )
        ]
        hits = matches.found[:, 0] >= 0
        scores = np.zeros(len(found))
        scores[matches.found[hits, 0]] = matches.rows[hits, SCORE_COLUMN]
        missed = [
            Mistake(self.photos[matches.owners[i]].name, int(row[TRUE_LABEL]), None, score, row[:4])
            for i in np.argsort(-areas(matches.objects), kind="stable")
            if not found[i]
            for row, score in [(matches.objects[i].tolist(), float(scores[i]))]
        ]
        return [
            each for _, each in sorted([*enumerate(wrong), *enumerate(missed)], key=itemgetter(0))
        ]

    def skill(self) -> tuple[float, float, float]:
        return self.map50, 0.0, LUCK
