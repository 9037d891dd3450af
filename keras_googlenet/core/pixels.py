"""The scalings that models from elsewhere expect to have been applied to their pixels."""

import re
from collections.abc import Sequence

import numpy as np

from keras_googlenet.core.errors import UsageError

RAW = "0 255"
COMMON_RANGES = (RAW, "0 1", "-1 1", "caffe", "torch")
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_DEVIATION = (58.395, 57.12, 57.375)
CAFFE_MEAN_BGR = (103.939, 116.779, 123.68)
NUMBER = r"(-?\d+(?:\.\d+)?)"

type PixelRange = str | Sequence[float | str]


def name_range(given: PixelRange) -> str:
    """Returns the one spelling of a range: `caffe`, `torch`, or its two ends."""
    text = given if isinstance(given, str) else " ".join(map(str, given))
    if text in COMMON_RANGES:
        return text
    ends = re.fullmatch(rf"{NUMBER}(?:[ ,:-]|, |\.\.){NUMBER}", text)
    if not ends or float(ends[1]) >= float(ends[2]):
        raise UsageError(
            f"--pixel-range must be LOW HIGH, such as -1 1, or caffe or torch. Received: {text}"
        )
    return f"{float(ends[1]):g} {float(ends[2]):g}"


def scaling(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the matrix and offset that take RGB of 0-255 to a range."""
    if name == "caffe":
        return np.eye(3)[::-1], -np.array(CAFFE_MEAN_BGR)
    if name == "torch":
        return np.eye(3) / IMAGENET_DEVIATION, -np.divide(IMAGENET_MEAN, IMAGENET_DEVIATION)
    low, high = map(float, name_range(name).split())
    return np.eye(3) * (high - low) / 255, np.full(3, low)
