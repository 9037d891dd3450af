"""What one label a photo and several have in common."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_googlenet.core.labels import Labels
from keras_googlenet.core.spec import Size
from keras_googlenet.data.photos import Photo
from keras_googlenet.images import decoding
from keras_googlenet.inference.prediction import Prediction, Predictor
from keras_googlenet.tasks.comparison import is_constant
from keras_googlenet.tasks.task import Answer, Task

TEMPERATURES = np.geomspace(1 / 4, 4, 61)
SMOOTHING = 0.1
# Softens the answers whose sensitivity is measured, or a sure model would show none.
FISHER_TEMPERATURE = 2.0

type Ranked = list[Prediction]


def listed(predictions: Ranked) -> str:
    return ", ".join(f"{each.label} {each.probability:.1%}" for each in predictions)


class Classification(Task):
    """`answers` are probabilities and `marks` are `presence`, both (photos, labels).

    Attributes:
        activation: Turns logits into answers.
        description: What the model does, for its metadata.
        unsure_logit: What every logit becomes for a photo that is unlike the training photos.
        familiar_share: The share of real photos that must count as being like them.
    """

    activation: str
    description: str
    unsure_logit: float
    familiar_share: float
    columns = ("label", "probability", "sure")

    def marks(self, photos: Sequence[Photo], labels: Labels) -> np.ndarray:
        return self.presence(photos, labels)

    def gap(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(abs(first - second).max(1).mean())

    def is_constant(self, answers: np.ndarray) -> bool:
        return is_constant(self.picks(answers))

    def answer(self, model: Predictor, row: np.ndarray, photo: decoding.Source, top: int) -> Answer:
        shown, chosen = self.decode(model, row, top)
        sure = any(prediction.sure for prediction in shown)
        fields = {
            "sure": sure,
            "labels": [each.label for each in chosen if each.sure],
            "predictions": [{"label": p.label, "probability": p.probability} for p in shown],
        }
        labels = "|".join(each.label for each in chosen)
        scores = "|".join(f"{each.probability:.4f}" for each in chosen)
        return Answer(fields, self.describe(shown), [(labels, scores, str(sure).lower())])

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
    def decode(self, model: Predictor, row: np.ndarray, top: int) -> tuple[Ranked, Ranked]:
        """Returns one photo's predictions to show, and those of them that are its answer."""

    @abc.abstractmethod
    def describe(self, shown: Ranked) -> str:
        """Words one photo's predictions."""

    # Learning

    def network(self, family: Any, classes: int, **options: Any) -> Callable[..., Any]:
        from keras_googlenet.models.auxiliary import ending_in

        return lambda **given: ending_in(
            self.activation, family.build(classes=classes, **given, **options)
        )

    def ending(self, graph: Any) -> Any:
        from keras import layers

        from keras_googlenet.graph.endings import ANSWER
        from keras_googlenet.graph.reading import graft

        return graft(graph, ANSWER, layers.Activation(self.activation, name="probabilities"))

    def smoothed(self, marks: np.ndarray, presence: np.ndarray) -> np.ndarray:
        return (1 - SMOOTHING) * marks.astype(np.float32) + SMOOTHING * np.float32(presence.mean())

    def taught(self, logits: np.ndarray, size: Size) -> np.ndarray:
        return self.activate(logits)

    def student_loss(self, size: Size) -> Any:
        return self.imitation_loss

    @abc.abstractmethod
    def to_logits(self, answers: Any) -> Any:
        """Undoes `activation` on a Keras tensor, for a model whose layers hide its logits."""

    @abc.abstractmethod
    def imitation_loss(self, wanted: Any, logits: Any) -> Any:
        """Returns each photo's loss against a teacher's answers, in plain TensorFlow."""
