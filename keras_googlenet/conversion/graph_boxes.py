"""`inference/boxes.py` in TensorFlow ops, for the SavedModel."""

import math

import tensorflow as tf

from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.inference import boxes


def decode(raw: tf.Tensor, spec: ModelSpec) -> tf.Tensor:
    """Returns the answers for a batch of raw outputs."""

    def one(cells: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(cells[:, 4:], [-1])
        logits, found = tf.math.top_k(flat, min(boxes.MAX_CANDIDATES, flat.shape[0]))
        places, labels = found // len(spec.labels), tf.cast(found % len(spec.labels), tf.float32)
        location, anchors = (tf.gather(x, places) for x in (cells[:, :4], boxes.anchors(spec.size)))
        corners = tf.clip_by_value(tf.stack(boxes.corners(location, anchors, tf), 1), 0, 1)
        rows = tf.concat([corners, tf.stack([tf.sigmoid(logits), labels], 1)], 1)
        logits = tf.where(tf.reduce_all(corners[:, 2:] > corners[:, :2], 1), logits, -math.inf)
        # Set apart by label, boxes of different classes never overlap.
        apart = corners + 2 * tf.stack([labels % 32, labels // 32] * 2, 1)
        kept = tf.image.non_max_suppression(
            apart, logits, boxes.MAX_DETECTIONS, boxes.OVERLAP, boxes.logit(spec.floor)
        )
        padding = [(0, boxes.MAX_DETECTIONS - tf.size(kept)), (0, 0)]
        return tf.ensure_shape(tf.pad(tf.gather(rows, kept), padding), (boxes.MAX_DETECTIONS, 6))

    return tf.map_fn(one, raw)


def final_boxes(answers: tf.Tensor, sides: tf.Tensor, spec: ModelSpec) -> dict[str, tf.Tensor]:
    """Returns the boxes over the threshold, for photos of these widths and heights."""
    scores, labels = answers[..., boxes.SCORE_COLUMN], answers[..., boxes.LABEL_COLUMN]
    kept = (scores >= tf.gather(spec.sure_from, tf.cast(labels, tf.int32))) & (scores > 0)
    count = tf.reduce_sum(tf.cast(kept, tf.int32), 1)
    order = tf.argsort(tf.cast(~kept, tf.int32), stable=True)[:, : tf.reduce_max(count)]
    rows, kept = (tf.gather(x, order, batch_dims=1) for x in (answers, kept))
    rows *= tf.cast(kept, tf.float32)[..., None]
    names = tf.gather(list(spec.labels), tf.cast(rows[..., boxes.LABEL_COLUMN], tf.int32))
    return {
        "boxes": rows[..., :4] * tf.tile(sides, (1, 2))[:, None],
        "labels": tf.where(kept, names, ""),
        "scores": rows[..., boxes.SCORE_COLUMN],
        "count": count,
    }
