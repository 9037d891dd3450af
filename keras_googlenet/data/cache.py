"""Keeps small copies of large photos on disk, so that each is decoded once and not every epoch."""

import numpy as np
from PIL import Image

from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.data.photos import Blob, Photo, Spool
from keras_googlenet.images import decoding, framing

LARGE_PIXELS = 500_000


class PhotoCache:
    """Reads photos for training and scoring. Small ones are quick to decode, and are not copied."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._copies: dict[object, tuple[Blob, tuple[int, int]]] = {}

    def for_training(self, photo: Photo, side: int) -> Image.Image:
        """Returns the whole photo, reduced to a short side of `side` if it is large."""
        if copy := self._copies.get((photo.digest, side)):
            return Image.frombytes("RGB", copy[1], copy[0].read())
        image, large = _decode(photo, side)
        if large:
            image = framing.shrink(image, side)
            self._copies[photo.digest, side] = self._spool.add(image.tobytes()), image.size
        return image

    def for_scoring(self, photo: Photo, spec: ModelSpec) -> np.ndarray:
        """Returns exactly the pixels that `predict` would give the model."""
        size = spec.size
        if copy := self._copies.get((photo.digest, size, spec.framing)):
            return np.frombuffer(copy[0].read(), np.uint8).reshape(*size, 3)
        image, large = _decode(photo, max(framing.covered(spec)))
        pixels = framing.frame(image, spec)
        if large:
            self._copies[photo.digest, size, spec.framing] = self._spool.add(pixels.tobytes()), size
        return pixels


def _decode(photo: Photo, short_side: int) -> tuple[Image.Image, bool]:
    source = photo.source
    with decoding.opened(source) as header:
        large = header.width * header.height > LARGE_PIXELS
    return decoding.decode(source, short_side), large
