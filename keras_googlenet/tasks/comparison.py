"""Compares two models photo by photo, allowing for the luck of a small validation set."""

import dataclasses
from typing import Any

import numpy as np

FORGIVEN_PHOTOS = 2
# A class that the reference gets right this often is not lost by bad luck.
TELLING_PHOTOS = 5


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How a model's answers differ from a reference's.

    Attributes:
        count: The photos compared.
        changed: Those whose answer differs.
        labelled: Those that have a label.
        lost: Labelled photos that only the reference gets right.
        gained: Labelled photos that only the model gets right.
        shows_every_class: Whether each class has a labelled photo.
        collapsed: Whether the model has stopped naming a class, which a rare one can hide.
        drop: The task's figure that is lost, as a fraction. Without labels it is `regret`.
        error: Its standard error.
        expected_drop: An estimate of `drop` that varies far less than a count.
        expected_error: Its standard error.
        divergence: The mean Kullback-Leibler divergence from the reference.
        regret: The estimate that needs no labels: how sure the reference was of what changed.
        unit: What `lost` and `gained` count.
    """

    count: int
    changed: int
    labelled: int
    lost: int
    gained: int
    shows_every_class: bool
    collapsed: bool
    drop: float
    error: float
    expected_drop: float
    expected_error: float
    divergence: float
    regret: float
    unit: str = "photos"

    @classmethod
    def of(
        cls,
        before: np.ndarray,
        after: np.ndarray,
        marks: np.ndarray,
        regrets: np.ndarray,
        divergence: float,
    ) -> Comparison:
        """Counts from the labels that each model picks. The drops are the label-free estimate."""
        known = marks[:, 0] >= 0
        was, now = ((picks == marks).all(1) for picks in (before, after))
        found, still = ((picks & (marks > 0)).sum(0) for picks in (before, after))
        one_answer = is_constant(after) and not is_constant(before)
        return cls(
            len(marks),
            int((before != after).any(1).sum()),
            int(known.sum()),
            int((was & ~now).sum()),
            int((now & ~was).sum()),
            bool((marks > 0).any(0).all()),
            bool(((found >= (1 if one_answer else TELLING_PHOTOS)) & (still == 0)).any()),
            *mean_and_error(regrets),
            *mean_and_error(regrets),
            divergence,
            float(regrets.mean()),
        )

    def measured(self, counted: tuple[float, float], expected: tuple[float, float]) -> Comparison:
        """Returns this with drops, and their errors, that come from labels."""
        names = ("drop", "error", "expected_drop", "expected_error")
        return dataclasses.replace(self, **dict(zip(names, counted + expected, strict=True)))  # type: ignore[arg-type]

    @property
    def has_labels(self) -> bool:
        return self.labelled > 0

    @property
    def worst_drop(self) -> float:
        """About what random changes of this divergence cost with two classes. More lose less."""
        return self.divergence / 2

    @property
    def least_drop(self) -> float:
        """The counted loss that remains after allowing one standard error for bad luck."""
        noise = max(self.error, FORGIVEN_PHOTOS / (self.labelled or self.count))
        return 1.0 if self.collapsed else self.drop - noise

    @property
    def most_drop(self) -> float:
        """What new photos may lose. Labels vouch for a model only if they cover every class."""
        labelled = self.expected_drop + self.expected_error if self.shows_every_class else 1.0
        return max(self.least_drop, min(labelled, self.worst_drop))

    def is_within(self, allowed: float) -> bool:
        """Is False only when the drop is over `allowed` by more than sampling noise explains."""
        return self.least_drop <= allowed + 1e-9

    def describe(self) -> str:
        agreement = f"{self.count - self.changed} of {self.count} answers agree"
        if not self.has_labels:
            return f"{agreement}; expected change {-100 * self.drop:+.1f} points"
        counts = f"{self.lost} {self.unit} lost, {self.gained} gained"
        counts += "; a class is no longer found" * self.collapsed
        return f"{0 - 100 * self.drop:+.1f} points ({counts}); {agreement}"

    def summary(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"text": self.describe()}


def is_constant(picks: np.ndarray) -> bool:
    return bool((picks == picks[0]).all())


def mean_and_error(values: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Values of one group, such as a burst of photos, count as one piece of evidence."""
    gaps = values - values.mean()
    sums = gaps if groups is None else np.bincount(groups, gaps)
    return float(values.mean()), float(np.linalg.norm(sums) / len(values))
