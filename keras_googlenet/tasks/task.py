"""All that depends on what a photo is labelled with."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from keras_googlenet.core.labels import Labels, match_classes
from keras_googlenet.core.spec import ModelSpec, Size
from keras_googlenet.data.photos import Photo
from keras_googlenet.images import decoding
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.inference.boxes import Detection
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks.comparison import Comparison
from keras_googlenet.tasks.evaluation import Evaluation


@dataclasses.dataclass(frozen=True)
class Answer:
    """One photo's answer, in each form that `predict` gives. `rows` fit `Task.columns`."""

    fields: dict[str, Any]
    text: str
    rows: Sequence[Sequence[object]]
    detections: Sequence[Detection] = ()


@dataclasses.dataclass(frozen=True)
class Recovery:
    """Which smaller models the search tries, and how it trains them.

    Attributes:
        rungs: The MACs to try. No budget moves them, so a larger budget only adds candidates.
        light_cut: Up to this share of the MACs cut, a larger candidate gains more than training.
        steps: For a student of up to `student_macs`. A larger one gets about the same time.
        rounds: The most times that a student gets those steps.
        matches_teacher: Whether a student sees at least the views that the trained model saw.
        frozen: Layers whose names start so keep what refitting gave them.
        least_class_photos: With fewer for the mean class, labels would pull a student off course.
    """

    rungs: tuple[float, ...] = (2e8, 8e8, 1.1e9, 1.33e9)
    light_cut: float = 0.6
    batch: int = 32
    steps: int = 600
    rounds: int = 3
    student_macs: float = 2e8
    max_epochs: int = 30
    rate: float = 2e-3
    matches_teacher: bool = False
    frozen: tuple[str, ...] = ()
    least_class_photos: int = 20


class Task(abc.ABC):
    """One kind of answer. Only the methods under "Learning" import TensorFlow.

    `answers` are what a `Predictor` gives and `marks` are the truth, both with a row a photo.

    Attributes:
        metric: The main figure's name in training's logs.
        evaluation: Holds and words its figures.
        columns: Those of `predict`'s table, between the photo's name and any error.
        recipes: This task's own recipes, under the names that all tasks share.
    """

    metric: str
    evaluation: type[Evaluation]
    columns: tuple[str, ...]
    recipes: Mapping[str, str] = {}
    recovery = Recovery()

    def presence(self, photos: Sequence[Photo], labels: Labels) -> np.ndarray:
        """Returns 1 or 0 for each photo and label, or -1 throughout for an unlabelled photo."""
        indices = match_classes(sorted({n for p in photos for n in p.labels or ()}), labels)
        marks = np.zeros((len(photos), len(labels)), np.int8)
        for row, photo in zip(marks, photos, strict=True):
            if photo.labels is None:
                row[:] = -1
            row[[indices[name] for name in photo.labels or ()]] = 1
        return marks

    @abc.abstractmethod
    def marks(self, photos: Sequence[Photo], labels: Labels) -> np.ndarray:
        """Returns the truth. The photos' labels may be any subset of the model's."""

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
    def gap(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns how far two forms of one model differ, on the scale of a probability."""

    @abc.abstractmethod
    def is_constant(self, answers: np.ndarray) -> bool:
        """Tells whether every photo gets the same answer."""

    @abc.abstractmethod
    def thresholds(self, answers: np.ndarray, marks: np.ndarray) -> tuple[float, ...]:
        """Chooses `ModelSpec.thresholds` from the final answers to labelled photos."""

    @abc.abstractmethod
    def answer(self, model: Predictor, row: np.ndarray, photo: decoding.Source, top: int) -> Answer:
        """Words one photo's answer."""

    # Learning

    @abc.abstractmethod
    def targets(self, marks: np.ndarray) -> np.ndarray:
        """Returns what `fit` is to be given for each photo."""

    def view(
        self,
        image: Image.Image,
        target: Any,
        size: Size,
        augmentation: Augmentation,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, Any]:
        """Returns one random view as uint8 pixels, and the target for that."""
        return augmentation.apply(image, size, random), target

    def stack(self, targets: Sequence[Any]) -> np.ndarray:
        """Returns a batch's `y`."""
        return np.stack(targets)

    @abc.abstractmethod
    def network(self, family: Any, classes: int, **options: Any) -> Callable[..., Any]:
        """Returns what builds a family's model for this task, from `weights` and `input_shape`."""

    @abc.abstractmethod
    def ending(self, graph: Any) -> Any:
        """Returns a graph of logits as it is exported, short of any calibration."""

    def first_logits(self, presence: np.ndarray) -> np.ndarray:
        """Returns what is added to a new head's biases."""
        return np.zeros(presence.shape[1])

    def photo_weights(self, presence: np.ndarray, class_weights: dict[int, float]) -> np.ndarray:
        """Returns each photo's weight in the loss: the mean of its labels', or 1."""
        table = np.array([class_weights.get(index, 0) for index in range(presence.shape[1])])
        counts = presence.sum(1)
        return np.where(counts, presence @ table / counts.clip(1), 1).astype(np.float32)

    @abc.abstractmethod
    def losses(self, spec: ModelSpec, units: int) -> tuple[Any, list[Any]]:
        """Returns the loss and the metrics for `compile`."""

    @abc.abstractmethod
    def blind(self, presence: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """Returns the `metric` and the loss that need no look at the photos."""

    @abc.abstractmethod
    def smoothed(self, marks: np.ndarray, presence: np.ndarray) -> np.ndarray:
        """Returns what a student learns from a batch's marks."""

    @abc.abstractmethod
    def taught(self, logits: np.ndarray, size: Size) -> np.ndarray:
        """Returns what it learns from a teacher's logits for an input of this size."""

    @abc.abstractmethod
    def student_loss(self, size: Size) -> Any:
        """Returns the loss of a student's logits against either."""

    @abc.abstractmethod
    def fisher_direction(self, logits: Any, noise: Any) -> Any:
        """Gives unit noise the covariance of the answers' Fisher information."""
