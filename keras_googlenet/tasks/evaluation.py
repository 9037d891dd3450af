"""A model's answers to labelled photos, and how far the figures from them can be trusted."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.data.photos import Photo

Z_95 = 1.96
FOLDS = 20


@dataclasses.dataclass(frozen=True)
class Mistake:
    """One wrong answer. `truth` and `predicted` index the labels, and None is no label.

    Attributes:
        box: That of a false alarm or a missed object, as shares of the photo.
    """

    image: str
    truth: int | None
    predicted: int | None
    probability: float
    box: Sequence[float] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation(abc.ABC):
    """A model's results on some photos. Figures are fractions.

    Attributes:
        marks: The truth, as the task holds it.
        answers: The model's, likewise.
        split: Where the photos are from, or `all` for a set that has no splits.
        learnt: Which of them the model has learnt from, if that is known.
        skipped: The photos that could not be read, each with the reason.
        models: How many models were averaged.
    """

    spec: ModelSpec
    photos: Sequence[Photo]
    marks: np.ndarray
    answers: np.ndarray
    split: str = "test"
    learnt: np.ndarray | None = None
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    models: int = 1
    title: ClassVar[str]
    meaning: ClassVar[str]
    unit: ClassVar[str] = "Photos"

    @property
    @abc.abstractmethod
    def score(self) -> float:
        """The figure that `title` names."""

    @property
    @abc.abstractmethod
    def interval(self) -> tuple[float, float]:
        """Its 95% confidence interval."""

    @property
    @abc.abstractmethod
    def errors(self) -> np.ndarray:
        """How many things each photo's answer gets wrong."""

    @property
    def right(self) -> np.ndarray:
        return np.asarray(self.errors == 0)

    @abc.abstractmethod
    def figures(self) -> dict[str, Any]:
        """Returns the task's own figures for all photos."""

    @abc.abstractmethod
    def per_class(self) -> dict[str, dict[str, float | None]]:
        """Returns each label's `count` and its figures, the main one first."""

    @abc.abstractmethod
    def mistakes(self) -> list[Mistake]:
        """Returns the wrong answers, the most confident first."""

    @abc.abstractmethod
    def skill(self) -> tuple[float, float, float]:
        """Returns a figure that weighs classes alike, what guessing gives, and what luck may."""

    @abc.abstractmethod
    def aside(self) -> str:
        """Words any second figure, to follow the main one."""

    def plainly(self) -> str:
        """Says how good the model is, with no term of the trade."""
        return f"It gets about {100 * (1 - self.right.mean()):.0f} photos in 100 wrong."

    def confusion(self) -> list[list[int]]:
        """Returns rows of a true index, a predicted one and a count, if the task has such pairs."""
        return []

    @property
    def count(self) -> int:
        return len(self.photos)

    @property
    def sure(self) -> float:
        """The share of photos that the model is sure of."""
        return float((self.answers >= self.spec.sure_from).any(1).mean())

    def certainty(self, guarded: bool | None = None) -> tuple[str, str]:
        """Returns a heading, and in words what the thresholds let through."""
        text = f"of {self.sure:.1%} of those photos"
        if guarded is not None:
            unlike = "is not sure of" if guarded else "does not notice"
            text += f"; it {unlike} a photo that is unlike its training photos"
        return "Sure", text

    @property
    def groups(self) -> np.ndarray:
        return group_numbers(self.photos)

    def table(self) -> tuple[list[str], dict[str, list[str]]]:
        """Returns `per_class` as headings and rows of text, the worst class first."""
        rows = {name: [*row.items()] for name, row in self.per_class().items()}
        headings = [self.unit, *(figure_title(key) for key, _ in next(iter(rows.values()), ())[1:])]
        return headings, {
            name: [str(count), *("-" if v is None else f"{v:.1%}" for _, v in figures)]
            for name, ((_, count), *figures) in sorted(rows.items(), key=lambda r: r[1][1][1] or 0)
        }

    def part(self, kept: np.ndarray) -> Self:
        return dataclasses.replace(
            self,
            photos=[photo for photo, keep in zip(self.photos, kept, strict=True) if keep],
            marks=self.marks[kept],
            answers=self.answers[kept],
            learnt=None if self.learnt is None else self.learnt[kept],
        )

    @property
    def unseen(self) -> Self | None:
        """The results on the new photos, where only some are new."""
        mixed = self.learnt is not None and 0 < self.learnt.sum() < self.count
        return self.part(~self.learnt) if mixed and self.learnt is not None else None

    def describe(self) -> str:
        """Words the main figure, with all that a reader must know beside it."""
        low, high = self.interval
        photos = "photos" if self.split == "all" else f"{self.split} photos"
        text = f"{self.score:.1%} {self.title} on {self.count} {photos}"
        text += f" (95% interval {low:.1%} to {high:.1%}){self.aside()}"
        text += f", by an ensemble of {self.models} models" * (self.models > 1)
        if self.learnt is None and self.split != "test":
            return f"{text}; if the model trained on any of them, new photos will score lower"
        if self.learnt is not None and self.learnt.any():
            text += f"; the model was trained or calibrated on {self.learnt.sum()} of them"
            rest = self.unseen and f"the other {self.unseen.count} give {self.unseen.score:.1%}"
            return f"{text}, and {rest or 'new photos will score lower'}"
        return text

    def summary(self) -> dict[str, Any]:
        return self.figures() | {
            "count": self.count,
            "split": self.split,
            "sure": self.sure,
            "trained_on": None if self.learnt is None else int(self.learnt.sum()),
            "unseen": self.unseen and self.unseen.figures() | {"count": self.unseen.count},
            "ensemble": self.models > 1,
            "models": self.models,
            "per_class": self.per_class(),
            "skipped": self.skipped,
        }


def group_numbers(photos: Sequence[Photo]) -> np.ndarray:
    """Numbers each photo's group of near copies. They succeed or fail together."""
    numbers: dict[object, int] = {}
    keys = (photo.group or photo.name for photo in photos)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def jackknife(figure: Callable[[np.ndarray], float], groups: np.ndarray) -> tuple[float, float]:
    """Returns a figure of the photos that a mask keeps, for all of them, and its standard error."""
    folds = groups % FOLDS
    parts = [figure(folds != fold) for fold in np.unique(folds)]
    return figure(folds >= 0), float(np.std(parts) * (len(parts) - 1) ** 0.5)


def normal_interval(share: float, error: float, count: int) -> tuple[float, float]:
    """Allows for one more wrong photo than was seen, or a perfect score would seem certain."""
    low = min(share - Z_95 * error, share * count / (count + 1))
    return max(low, 0), min(share + Z_95 * error, 1)


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    pull = Z_95**2 / count
    spread = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * spread) / (1 + pull) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def figure_title(key: str) -> str:
    """Returns the heading for a figure's key in JSON."""
    special = {"top1": "Top-1", "ap": "AP", "ap50": "AP50", "map": "mAP", "map50": "mAP50"}
    return special.get(key, key.capitalize())


def ratio(some: float, count: float) -> float | None:
    return float(some / count) if count else None
