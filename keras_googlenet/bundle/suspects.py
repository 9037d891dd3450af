"""Finds the labels that are probably wrong.

A linear classifier on a pretrained network's features judges each photo, having been fitted
without that photo and its near copies.
"""

import dataclasses

import numpy as np
import scipy.optimize
import tensorflow as tf

from keras_googlenet.conversion.freezing import freeze
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.progress import track
from keras_googlenet.core.spec import Size
from keras_googlenet.data.inspection import Inspection
from keras_googlenet.data.photos import Photo
from keras_googlenet.graph.building import build
from keras_googlenet.graph.reading import read
from keras_googlenet.models.bvlc import is_caffe
from keras_googlenet.models.googlenet import GoogLeNet
from keras_googlenet.tasks import classifying
from keras_googlenet.tasks.classification.task import Classification
from keras_googlenet.training.dataset import Dataset, dataset_of, open_data
from keras_googlenet.training.hardware import compute_policy

SIZE: Size = (192, 192)
TAPS = ("inception_4e", "inception_5b")
BATCH, FOLDS, SOLVER_STEPS = 16, 5, 60
# Strong enough that the classifier cannot learn a wrong label by heart.
PENALTY = 1.0


@dataclasses.dataclass(frozen=True)
class Suspect:
    """A photo whose label the judge disagrees with. Several labels are joined by `|`.

    Attributes:
        doubt: From 0 to 1: how far the judge prefers `likely` to `label`.
    """

    image: str
    label: str
    likely: str
    doubt: float


def find_suspects(
    data: Dataset | Inspection | PathLike,
    weights: PathLike = "imagenet",
    data_dir: PathLike | None = None,
) -> list[Suspect]:
    """Returns the labelled photos of all splits that seem wrong, the most doubtful first.

    Args:
        data: A folder, a CSV file, `"tfds:NAME"`, or the result of `load_dataset` or `check_data`.
        weights: `"imagenet"`, or that file on disk.
        data_dir: Where TFDS keeps its sets.
    """
    data = dataset_of(data) if isinstance(data, Inspection) else open_data(data, data_dir)
    task = classifying(data.spec, "--suspects")
    data.inspection.require_trainable()
    if not is_caffe(weights):
        raise UsageError(
            "--suspects needs the ImageNet weights, since a trained model may have learnt the "
            "wrong labels. Pass --weights imagenet, or their .onnx file."
        )
    photos = [photo for split in data.splits for photo in data.labelled(split)]
    marks = data.marks(photos)
    answers = cross_validate(task, _features(data, photos, weights), marks, _folds(photos))
    picks, labels = task.picks(answers), np.array(data.labels, object)
    # The surest label that it lacks, against the least sure that it has.
    missing = np.where(marks, 0, answers).max(1)
    doubts = (missing + 1 - np.where(marks, answers, 1).min(1)) / 2
    return [
        Suspect(
            photos[i].name,
            "|".join(labels[marks[i] > 0]),
            "|".join(labels[picks[i]]),
            float(doubts[i]),
        )
        for i in np.argsort(-doubts, kind="stable")
        if (picks[i] != marks[i]).any()
    ]


def cross_validate(
    task: Classification, features: np.ndarray, marks: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Returns each photo's answers from a classifier that was fitted on the other folds."""
    features = (features - features.mean(0)) / (features.std(0).mean() + 1e-9)
    inputs = np.pad(features * 8 / features.shape[1] ** 0.5, ((0, 0), (0, 1)), constant_values=4)
    answers, shape = np.zeros(marks.shape, np.float32), (inputs.shape[1], marks.shape[1])

    def loss(flat: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        given = task.activate(x @ flat.reshape(shape).astype(np.float32))
        gradient = (x.T @ (given - y)).ravel() + PENALTY * flat
        return task.log_loss(y, given).sum(dtype=float) + PENALTY * flat @ flat / 2, gradient

    for fold in np.unique(folds):
        others = inputs[folds != fold], marks[folds != fold]
        fitted = scipy.optimize.minimize(
            loss,
            np.zeros(shape).ravel(),
            others,
            "L-BFGS-B",
            True,
            options={"maxiter": SOLVER_STEPS},
        )
        answers[folds == fold] = task.activate(inputs[folds == fold] @ fitted.x.reshape(shape))
    return answers


def _folds(photos: list[Photo]) -> np.ndarray:
    """Deals groups out in turn, class by class, so that each fold sees each class."""
    turns: dict[object, int] = {}
    for photo in sorted(photos, key=lambda photo: (photo.labels, photo.digest)):
        turns.setdefault(photo.group, len(turns) % FOLDS)
    return np.array([turns[photo.group] for photo in photos])


def _features(data: Dataset, photos: list[Photo], weights: PathLike) -> np.ndarray:
    graph = read(GoogLeNet(include_top=False, weights=weights, input_shape=(*SIZE, 3)))
    model = build(graph.until(*TAPS), compute_policy())
    network = freeze(model, tf.TensorSpec((None, *SIZE, 3), tf.uint8))

    def describe(start: int) -> np.ndarray:
        maps = network(tf.constant(data.pixels(photos[start : start + BATCH], SIZE)))
        means = [np.asarray(tf.reduce_mean(tf.cast(each, tf.float32), (1, 2))) for each in maps]
        return np.concatenate([(m / (m.sum(1, keepdims=True) + 1e-9)) ** 0.5 for m in means], 1)

    starts = range(0, len(photos), BATCH)
    return np.concatenate([*track(map_in_order(describe, starts), "Judging labels", len(starts))])
