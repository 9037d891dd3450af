"""Proposes regions by selective search, and by a network that knows objects but no classes."""

import dataclasses
import hashlib
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import replacing
from keras_googlenet.images import decoding
from keras_googlenet.inference.boxes import present, survivors
from keras_googlenet.inference.lite import LiteModel

# The scale of the superpixels: R-CNN's, and the paper's, which is double.
SUPERPIXELS = {"rcnn": 150, "paper": 300}
LEARNED_BOXES = 200
# Over a quarter of the regions repeat another this closely, and cover nothing more.
SAME_REGION = 0.9
LONG_SIDE, LEAST_SIDE = 500, 20
CACHE_FOLDER = "proposals"
WRITING = threading.Lock()  # Copies of one photo share a file.


def require_opencv() -> Any:
    try:
        from cv2.ximgproc import segmentation
    except ImportError as error:
        raise UsageError(
            'R-CNN needs OpenCV\'s selective search. From the clone, run: pip install ".[rcnn]"'
        ) from error
    return segmentation


def working_copy(source: decoding.Source) -> Image.Image:
    """Returns the photo at the one size that proposals are made at."""
    image = decoding.decode(source, LONG_SIDE)
    size = (max(1, round(side * LONG_SIDE / max(image.size))) for side in image.size)
    return image.resize((next(size), next(size)), Image.Resampling.BILINEAR)


def selective_search(image: Image.Image, superpixels: int) -> np.ndarray:
    """Returns boxes as shares of the photo. They are sorted, since OpenCV shuffles them."""
    search = require_opencv().createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(np.asarray(image)[..., ::-1]))
    search.switchToSelectiveSearchFast(superpixels, superpixels)
    found = np.reshape(search.process(), (-1, 4))
    found = np.unique(found[found[:, 2:].min(1) >= LEAST_SIDE], axis=0)
    corners = np.hstack([found[:, :2], found[:, :2] + found[:, 2:]])
    return (corners / (image.size * 2)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Proposer:
    """Gives a photo's regions.

    Attributes:
        setting: `rcnn` or `paper`.
        network: A detector of one class, whose best boxes come first.
        cache: A folder that keeps what selective search found, one whole file a photo.
    """

    setting: str
    network: LiteModel | None = None
    cache: Path | None = None

    def __call__(self, image: Image.Image) -> np.ndarray:
        """Takes a `working_copy`."""
        regions = np.concatenate([self.learned(image), self.searched(image)])
        return np.asarray(regions[survivors(regions, SAME_REGION)])

    def learned(self, image: Image.Image) -> np.ndarray:
        if not self.network:
            return np.zeros((0, 4), np.float32)
        rows = present(self.network.above(0).run([self.network.prepare(image)])[0])
        wide = (rows[:, 2:4] - rows[:, :2]).min(1) * LONG_SIDE >= 1
        return np.asarray(rows[wide][:LEARNED_BOXES, :4])

    def searched(self, image: Image.Image) -> np.ndarray:
        superpixels = SUPERPIXELS[self.setting]
        if not self.cache:
            return selective_search(image, superpixels)
        key = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]
        if not (path := self.cache / f"{key}-{superpixels}.npy").exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            found = selective_search(image, superpixels)
            with WRITING, replacing(path) as partial:
                np.save(partial, found)
        return np.asarray(np.load(path))
