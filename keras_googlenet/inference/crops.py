"""The papers' ways to classify a photo from many crops of it."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from keras_googlenet.core.errors import UsageError, require_range
from keras_googlenet.core.parallel import core_count
from keras_googlenet.core.spec import USUAL_SIDE, Size
from keras_googlenet.images import decoding, framing
from keras_googlenet.inference.prediction import Predictor

# The short sides for a 224x224 input. They scale with the model's input.
SCALES = {10: (256,), 144: (256, 288, 320, 352), 150: (256, 384, 512)}
GRID = 5


class MultiCrop(Predictor):
    """Averages a model's probabilities over crops of each photo, and their mirror images.

    Args:
        model: Anything that `open_model` returns.
        crops: 10, the corners and centre of the middle square; 144, GoogLeNet's, which takes
            those and the whole from three squares at four scales; or 150, VGG's 5x5 grid at three.
        scales: Other short sides, in pixels, to resize the photo to.
    """

    def __init__(self, model: Predictor, crops: int = 144, scales: Sequence[int] | None = None):
        if crops not in SCALES:
            raise UsageError(f"--crops must be 1, 10, 144 or 150. Received: {crops}")
        model.spec.require_labels_only("--crops")
        self.model, self.crops = model, crops
        self.spec, self.model_count = model.spec, model.model_count
        self._zooms = zooms(model.size, scales, SCALES[crops])
        # One pool for all callers: a single photo fills the cores, and many do not overfill them.
        self._pool = ThreadPoolExecutor(core_count())

    def prepare(self, image: decoding.Source) -> list[np.ndarray]:
        photo = decoding.decode(image, round(max(self.size) * max(self._zooms)))
        views = (view for zoom in self._zooms for view in self._views(photo, zoom))
        return [pixels for view in views for pixels in (view, view[:, ::-1])]

    def run(self, batch: Sequence[list[np.ndarray]]) -> np.ndarray:
        step, rows = max(self.model.batch_size, 8), []
        for crops in batch:
            chunks = (crops[i : i + step] for i in range(0, len(crops), step))
            rows.append(np.concatenate(list(self._pool.map(self.model.run, chunks))).mean(0))
        return np.array(rows)

    def _views(self, photo: Image.Image, zoom: float) -> Iterator[np.ndarray]:
        height, width = self.size
        square = round(height * zoom), round(width * zoom)
        full = framing.covering(photo, square)
        if self.crops == 150:
            tops, lefts = _places(full[0] - height, GRID), _places(full[1] - width, GRID)
            for corner in itertools.product(tops, lefts):
                yield np.asarray(framing.cut(photo, full, corner, self.size))
            return
        corners = list(zip(_places(full[0] - square[0]), _places(full[1] - square[1]), strict=True))
        (top, middle, bottom), (left, centre, right) = map(_places, np.subtract(square, self.size))
        five = ((top, left), (top, right), (bottom, left), (bottom, right), (middle, centre))
        for corner in corners if self.crops == 144 else corners[1:2]:
            part = framing.cut(photo, full, corner, square)
            pixels = np.asarray(part)
            yield from (pixels[y : y + height, x : x + width] for y, x in five)
            if self.crops == 144:
                yield np.asarray(part.resize((width, height), Image.Resampling.BILINEAR))


def zooms(size: Size, scales: Sequence[int] | None, usual: Sequence[int]) -> list[float]:
    """Returns short sides as multiples of a model's input."""
    for scale in scales or ():
        require_range("--scales", scale, min(size), 4 * min(size))
    return [s / min(size) for s in scales] if scales else [s / USUAL_SIDE for s in usual]


def _places(room: int, count: int = 3) -> list[int]:
    """Spreads offsets evenly from 0 to `room`."""
    return [room * index // (count - 1) for index in range(count)]
