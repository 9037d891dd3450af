"""What MediaPipe's ObjectDetector reads, from its `object_detector_metadata_schema.fbs`."""

from typing import Any

import numpy as np

from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.inference import boxes

NAME, IDENTIFIER = "DETECTOR_METADATA", b"V001"
BOX_PROPERTIES, BOUNDARIES, RATIO = 3, 1, 0


def location_tensor() -> dict[int, Any]:
    place = {0: np.array([1, 0, 3, 2], np.uint32), 1: BOUNDARIES, 2: RATIO}
    return {
        0: boxes.LOCATION,
        1: f"Each anchor's raw y, x, height and width. {NAME} says how to decode them.",
        3: {0: BOX_PROPERTIES, 1: place, 2: {0: np.int32(2), 1: np.int32(2)}},
    }


def decoding_options(spec: ModelSpec) -> dict[int, Any]:
    cells = boxes.anchors(spec.size)
    anchors = [dict(enumerate((x, y, width, height))) for y, x, height, width in cells]
    counts = map(np.int32, (len(spec.labels), len(cells), 4, 0, 0, 2))
    y, x, height, width = map(np.float32, boxes.SCALES)
    exponential_sizes = scores_are_logits = 1
    decoding = (*counts, x, y, width, height, exponential_sizes, scores_are_logits)
    return {0: "1.0.0", 1: {0: {0: anchors}}, 2: dict(enumerate(decoding))}
