"""The detector's loss and its metric, for `model.fit`.

Each object takes the cells that already predict it best, as in TOOD (Feng et al., 2021). Their
scores learn how well their boxes fit, by the quality focal loss, and their boxes by GIoU.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_googlenet.core.spec import Size
from keras_googlenet.inference import boxes
from keras_googlenet.models.layers import register
from keras_googlenet.tasks.detection import matching
from keras_googlenet.tasks.detection.matching import CROWD, KIND, ORDINARY, TRUE_LABEL

CELLS_AN_OBJECT = 10
SCORE_POWER, OVERLAP_POWER = 0.5, 5
BOX_WEIGHT = 2.0
# Keeps a wild early box from overflowing.
MAX_RAW = 10.0
SCORE_BINS, METRIC_FLOOR = 200, 0.05


@register
class BoxLoss(keras.losses.Loss):
    """Takes marks, padded with rows of -1, and the raw outputs for an input of `size`."""

    def __init__(self, size: Size, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size[0], size[1]

    def call(self, marks: tf.Tensor, raw: tf.Tensor) -> tf.Tensor:
        logits, cells = raw[..., 4:], boxes.anchors(self.size)
        given = boxes.corners(tf.clip_by_value(raw[..., :4], -MAX_RAW, MAX_RAW), cells, tf)
        owners, quality, spared = _assign(
            marks, [*map(tf.stop_gradient, given)], tf.stop_gradient(logits), self.size
        )
        objects = tf.gather(marks, owners, batch_dims=1)
        wanted = tf.one_hot(tf.cast(objects[..., TRUE_LABEL], tf.int32), logits.shape[-1])
        wanted *= quality[..., None]
        focal = tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits)
        focal *= tf.square(tf.sigmoid(logits) - wanted)
        misfit = 1 - _overlap(given, [objects[..., i] for i in range(4)], generalised=True)
        each = tf.reduce_sum(focal, -1) * (1 - spared) + BOX_WEIGHT * quality * misfit
        # Over the whole batch, so that a crowded photo counts for all of its objects.
        usual = tf.math.divide_no_nan(tf.reduce_sum(quality), tf.cast(tf.shape(raw)[0], tf.float32))
        return tf.reduce_sum(each, 1) / tf.maximum(usual, 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size}


def _assign(
    marks: tf.Tensor, given: list[tf.Tensor], logits: tf.Tensor, size: Size
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns each cell's object, the score that it should give that, and whether it is spared."""
    cells = boxes.anchors(size)
    truth = [marks[..., i, None] for i in range(4)]
    overlap = _overlap([side[:, None] for side in given], truth)  # (photos, objects, cells)
    # From 0 at an object's centre to 1 at its edge. The smallest still get the cells around them.
    across, down = (
        tf.abs(cells[:, 1 - i] - (truth[i] + truth[i + 2]) / 2)
        / tf.maximum((truth[i + 2] - truth[i]) / 2, boxes.STRIDES[0] / size[1 - i])
        for i in (0, 1)
    )
    distance, kinds = tf.maximum(across, down), marks[..., KIND, None]
    labels = tf.maximum(tf.cast(marks[..., TRUE_LABEL], tf.int32), 0)
    scores = tf.gather(
        tf.transpose(tf.sigmoid(logits) ** SCORE_POWER, (0, 2, 1)), labels, batch_dims=1
    )
    fitness = scores * tf.exp(OVERLAP_POWER * tf.math.log(overlap + 1e-3) - tf.square(distance))
    fitness = tf.where((distance < 1) & (kinds == ORDINARY), fitness, 0)
    least = tf.math.top_k(fitness, CELLS_AN_OBJECT).values[..., -1:]
    claims = tf.where((fitness >= least) & (fitness > 0), overlap + 1e-6, 0)
    won = (claims > 0) & (claims == tf.reduce_max(claims, 1, keepdims=True))
    fitness, claims = tf.where(won, fitness, 0), tf.where(won, claims, 0)
    # An object's best cell should score as high as its best box overlaps.
    scale = tf.math.divide_no_nan(*(tf.reduce_max(x, 2, keepdims=True) for x in (claims, fitness)))
    quality = tf.reduce_max(fitness * scale, 1)
    covers = tf.where(kinds == CROWD, distance < 1, overlap > boxes.OVERLAP / 2)
    spared = tf.reduce_any((kinds > ORDINARY) & covers, 1) & (quality == 0)
    return tf.argmax(claims, 1), quality, tf.cast(spared, tf.float32)


def _overlap(first: list[Any], second: list[Any], generalised: bool = False) -> tf.Tensor:
    def area(inner: Any, outer: Any) -> tf.Tensor:
        width, height = (
            outer(first[i + 2], second[i + 2]) - inner(first[i], second[i]) for i in (0, 1)
        )
        return tf.nn.relu(width) * tf.nn.relu(height)

    shared = area(tf.maximum, tf.minimum)
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)) - shared + 1e-9
    if not generalised:
        return shared / union
    return shared / union - 1 + union / (area(tf.minimum, tf.maximum) + 1e-9)


@register
class MeanAveragePrecision(keras.metrics.Metric):
    """mAP50, from counts of right and wrong boxes in narrow bins of score."""

    def __init__(self, size: Size, classes: int, name: str = "map50", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.size, self.classes = (size[0], size[1]), classes
        self._direction = "up"
        # Right boxes, wrong boxes, and objects.
        self.counts = self.add_variable((3, classes, SCORE_BINS), "zeros", name="counts")

    def update_state(self, marks: tf.Tensor, raw: tf.Tensor, sample_weight: Any = None) -> None:
        counts = tf.numpy_function(self._count, [marks, tf.cast(raw, tf.float32)], tf.float32)
        self.counts.assign_add(tf.ensure_shape(counts, self.counts.shape))

    def result(self) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(_mean_precision, [self.counts], tf.float32), ())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size, "classes": self.classes}

    def _count(self, marks: np.ndarray, raw: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.counts.shape, np.float32)
        for truth, cells in zip(marks, np.nan_to_num(raw), strict=True):
            location = cells[:, :4].clip(-MAX_RAW, MAX_RAW)
            rows = boxes.present(boxes.decode(location, cells[:, 4:], self.size, METRIC_FLOOR))
            found = matching.match(rows, truth, matching.OVERLAPS[:1])[:, 0]
            bins = ((1 - rows[:, boxes.SCORE_COLUMN]) * SCORE_BINS).astype(int)
            place = (found < 0).astype(int), rows[:, boxes.LABEL_COLUMN].astype(int), bins
            np.add.at(counts, place, found != matching.NEITHER_WAY)
            np.add.at(counts[2, :, 0], truth[truth[:, KIND] == ORDINARY, TRUE_LABEL].astype(int), 1)
        return counts


def _mean_precision(counts: np.ndarray) -> np.floating:
    each = [
        matching.average_precision(hits, misses, objects[0])
        for hits, misses, objects in zip(*counts, strict=True)
        if objects[0]
    ]
    return np.float32(np.mean(each or 0))
