"""The training photos that edits and quantization learn from, held as pixels."""

import functools
from pathlib import Path

import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.spec import USUAL_SIDE, Size
from keras_googlenet.training.dataset import Dataset

REFIT_PHOTOS = 512
CALIBRATION_PHOTOS, MAX_CALIBRATION_PHOTOS = 64, 256


class Samples:
    def __init__(self, data: Dataset, kept: Path | None = None) -> None:
        """`kept` is a folder for what is trained on these photos, for a later export."""
        if not data.splits["train"]:
            raise UsageError(
                f"{data.inspection.origin} has no train split, and test photos must not calibrate "
                "a model. Add a train folder."
            )
        self.data, self.kept = data, kept
        self.photos = functools.cache(self._photos)

    def calibration(self, size: Size) -> np.ndarray:
        """Some channels fire for one class alone, and are clipped if no photo shows it."""
        count = max(CALIBRATION_PHOTOS, 2 * len(self.data.labels))
        return self.photos(size)[: min(count, MAX_CALIBRATION_PHOTOS)]

    def _photos(self, size: Size) -> np.ndarray:
        # Time and memory go by pixels, so a larger input than usual gets fewer photos.
        count = min(REFIT_PHOTOS, REFIT_PHOTOS * USUAL_SIDE**2 // (size[0] * size[1]))
        photos = self.data.pixels(self.data.typical(count), size)
        mirrored = (count - len(photos)) * self.data.spec.mirror
        return np.concatenate([photos, photos[:mirrored, :, ::-1]])
