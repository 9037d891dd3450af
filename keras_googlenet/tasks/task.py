"""All that depends on what a photo is labelled with."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_googlenet.core.labels import Labels, match_classes
from keras_googlenet.data.photos import Photo
from keras_googlenet.inference.prediction import Prediction, Predictor
from keras_googlenet.tasks.comparison import Comparison
from keras_googlenet.tasks.evaluation import Evaluation

TEMPERATURES = np.geomspace(1 / 4, 4, 61)

type Ranked = list[Prediction]


def listed(predictions: Ranked) -> str:
    return ", ".join(f"{each.label} {each.probability:.1%}" for each in predictions)


class Task(abc.ABC):
    """One kind of answer. Only the methods under "Learning" import TensorFlow.

    `answers` are probabilities and `marks` are the truth, both (photos, labels). A mark is 1 or
    0, or -1 throughout for a photo that nobody has labelled.

    Attributes:
        activation: Turns logits into answers.
        metric: The main figure's name in training's logs.
        description: What the model does, for its metadata.
        evaluation: Holds and words its figures.
        unsure_logit: What every logit becomes for a photo that is unlike the training photos.
        familiar_share: The share of real photos that must count as being like them.
    """

    activation: str
    metric: str
    description: str
    evaluation: type[Evaluation]
    unsure_logit: float
    familiar_share: float

    def marks(self, photos: Sequence[Photo], labels: Labels) -> np.ndarray:
        """Returns the truth. The photos' labels may be any subset of the model's."""
        indices = match_classes(sorted({n for p in photos for n in p.labels or ()}), labels)
        marks = np.zeros((len(photos), len(labels)), np.int8)
        for row, photo in zip(marks, photos, strict=True):
            if photo.labels is None:
                row[:] = -1
            row[[indices[name] for name in photo.labels or ()]] = 1
        return marks

    def fit_temperature(self, logits: np.ndarray, marks: np.ndarray) -> float:
        """Returns the divisor of the logits that fits labelled photos best."""
        # As if one more photo were wrong, or a perfect score would ask for infinite confidence.
        wanted = marks + (marks.mean() - marks) / (len(marks) + 1)
        losses = [self.log_loss(wanted, self.activate(logits / t)).mean() for t in TEMPERATURES]
        return float(TEMPERATURES[np.argmin(losses)])

    @abc.abstractmethod
    def activate(self, logits: np.ndarray) -> np.ndarray:
        """Applies `activation`."""

    @abc.abstractmethod
    def log_loss(self, wanted: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Returns each photo's cross-entropy against marks or other answers."""

    @abc.abstractmethod
    def picks(self, answers: np.ndarray) -> np.ndarray:
        """Returns which labels the answers name."""

    @abc.abstractmethod
    def compare(
        self,
        reference: np.ndarray,
        answers: np.ndarray,
        marks: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> Comparison:
        """Returns how far a model's answers are from another's. `groups` numbers near copies."""

    @abc.abstractmethod
    def thresholds(self, answers: np.ndarray, marks: np.ndarray) -> tuple[float, ...]:
        """Chooses `ModelSpec.thresholds` from calibrated answers to labelled photos."""

    @abc.abstractmethod
    def decode(self, model: Predictor, row: np.ndarray, top: int) -> tuple[Ranked, Ranked]:
        """Returns one photo's predictions to show, and those of them that are its answer."""

    @abc.abstractmethod
    def describe(self, shown: Ranked) -> str:
        """Words one photo's answer."""

    # Learning

    @abc.abstractmethod
    def targets(self, marks: np.ndarray) -> np.ndarray:
        """Returns what `fit` is given as `y`."""

    @abc.abstractmethod
    def to_logits(self, answers: Any) -> Any:
        """Undoes `activation` on a Keras tensor, for a model whose layers hide its logits."""

    def first_logits(self, marks: np.ndarray) -> np.ndarray:
        """Returns the biases that a new head starts with."""
        return np.zeros(marks.shape[1])

    def photo_weights(self, marks: np.ndarray, class_weights: dict[int, float]) -> np.ndarray:
        """Returns each photo's weight in the loss: the mean of its labels', or 1."""
        table = np.array([class_weights.get(index, 0) for index in range(marks.shape[1])])
        counts = marks.sum(1)
        return np.where(counts, marks @ table / counts.clip(1), 1).astype(np.float32)

    @abc.abstractmethod
    def losses(self, from_logits: bool, units: int) -> tuple[Any, list[Any]]:
        """Returns the loss and the metrics for `compile`."""

    @abc.abstractmethod
    def blind(self, marks: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """Returns the `metric` and the loss that need no look at the photos."""

    @abc.abstractmethod
    def imitation_loss(self, wanted: Any, logits: Any) -> Any:
        """Returns each photo's loss against a teacher's answers, in plain TensorFlow."""

    @abc.abstractmethod
    def fisher_direction(self, logits: Any, noise: Any) -> Any:
        """Gives unit noise the covariance of the answers' Fisher information."""
