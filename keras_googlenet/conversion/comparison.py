"""Compares two models photo by photo, allowing for the luck of a small validation set."""

import dataclasses
import math

import numpy as np

Z_ONE_SIDED_95 = 1.645
FORGIVEN_PHOTOS = 2
# A calibrated classifier's Brier score is about this multiple of its error rate.
BRIER_PER_ERROR = 1.4


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How a model's answers differ from a reference's.

    Attributes:
        count: The photos compared.
        changed: Those whose top class differs.
        labelled: Those that have a label.
        lost: Labelled photos that only the reference gets right.
        gained: Labelled photos that only the model gets right.
        expected_drop: An estimate of the accuracy lost that varies far less than a count. With
            labels it comes from the Brier score; without, from how sure the reference was of the
            answers that changed.
        expected_error: Its standard error.
        divergence: The mean Kullback-Leibler divergence from the reference.
        regret: The estimate that needs no labels, whether or not there are any.
    """

    count: int
    changed: int
    labelled: int
    lost: int
    gained: int
    expected_drop: float
    expected_error: float
    divergence: float
    regret: float

    @property
    def has_labels(self) -> bool:
        return _mostly(self.labelled, self.count)

    @property
    def drop(self) -> float:
        """The accuracy lost, as a fraction: counted if most photos have labels, else expected."""
        return (self.lost - self.gained) / self.labelled if self.has_labels else self.expected_drop

    @property
    def error(self) -> float:
        """The standard error of `drop`."""
        return (
            math.sqrt(self.lost + self.gained) / self.labelled
            if self.has_labels
            else self.expected_error
        )

    @property
    def worst_drop(self) -> float:
        """About what random changes of this divergence cost with two classes. More lose less."""
        return self.divergence / 2

    def is_within(self, allowed: float) -> bool:
        """Is False only when the drop is over `allowed` by more than sampling noise explains."""
        few = FORGIVEN_PHOTOS / (self.labelled if self.has_labels else self.count)
        return self.drop <= allowed + max(Z_ONE_SIDED_95 * self.error, few) + 1e-9

    def is_as_good(self, slack: float) -> bool:
        """Whether the count shows no loss beyond noise, and the estimate none beyond `slack`."""
        counted = self.is_within(0) or not self.has_labels
        return counted and self.expected_drop <= slack + self.expected_error

    def describe(self) -> str:
        agreement = f"{self.count - self.changed} of {self.count} answers agree"
        if not self.has_labels:
            return f"{agreement}; expected change {-100 * self.drop:+.1f} points"
        counts = f"{self.lost} photos lost, {self.gained} gained"
        return f"{0 - 100 * self.drop:+.1f} points ({counts}); {agreement}"


def _mostly(some: int, count: int) -> bool:
    return 2 * some >= count


def compare(reference: np.ndarray, probabilities: np.ndarray, truths: np.ndarray) -> Comparison:
    """Compares probabilities, (photos, classes). A truth of -1 means that a photo has no label."""
    before, after = reference.argmax(1), probabilities.argmax(1)
    drops = regret = reference.max(1) - reference[np.arange(len(after)), after]
    if _mostly((known := truths >= 0).sum(), len(truths)):
        right = np.arange(reference.shape[1]) == truths[:, None]
        brier = ((probabilities - right) ** 2 - (reference - right) ** 2).sum(1)
        drops = brier[known] / BRIER_PER_ERROR
    return Comparison(
        count=len(truths),
        changed=int((before != after).sum()),
        labelled=int(known.sum()),
        lost=int(((before == truths) & (after != truths)).sum()),
        gained=int(((before != truths) & (after == truths)).sum()),
        regret=float(regret.mean()),
        expected_drop=float(drops.mean()),
        expected_error=float(drops.std() / math.sqrt(len(drops))),
        divergence=float(
            (reference * np.log((reference + 1e-7) / (probabilities + 1e-7))).sum(1).mean()
        ),
    )
