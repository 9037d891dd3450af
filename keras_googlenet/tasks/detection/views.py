"""Random views of a training photo, whose boxes move with it."""

import numpy as np
from PIL import Image

from keras_googlenet.core.spec import Size
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.inference.boxes import areas
from keras_googlenet.tasks.detection.matching import IGNORED, KIND

# The most by which a photo is enlarged or shrunk, and stretched.
ZOOM, STRETCH = 1.45, 1.15
SHIFT = 0.08
PHOTOMETRIC = 0.25
GREY = (118, 118, 118)
# An object that shows less than this is neither asked for nor held against the model.
LEAST_VISIBLE = 0.35


def random_view(
    image: Image.Image,
    marks: np.ndarray,
    size: Size,
    views: Augmentation,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Zooms, shifts, mirrors and recolours. Returns uint8 pixels and the marks that still show."""
    frame, own = np.array(size[::-1]), np.array(image.size)
    zoom = ZOOM ** random.uniform(-1, 1) * STRETCH ** (
        random.uniform(-0.5, 0.5) * np.array([1, -1])
    )
    whole = np.rint(frame * zoom)
    corner = np.rint((frame - whole) * random.random(2) + frame * random.uniform(-SHIFT, SHIFT, 2))
    start, end = np.maximum(corner, 0), np.minimum(corner + whole, frame)
    part = (np.array([start, end]) - corner) / whole * own
    shown = image.resize(
        tuple((end - start).astype(int).tolist()), Image.Resampling.BILINEAR, tuple(part.flat)
    )
    view = Image.new("RGB", size[::-1], GREY)
    view.paste(views.recolour(shown, random, PHOTOMETRIC), tuple(start.astype(int).tolist()))

    moved = marks.astype(np.float32)
    full = (marks[:, :4] * np.tile(whole, 2) + np.tile(corner, 2)) / np.tile(frame, 2)
    moved[:, :4] = full.clip(0, 1)
    visible = areas(moved) / areas(full)
    moved[:, KIND] = np.maximum(moved[:, KIND], IGNORED * (visible < LEAST_VISIBLE))
    if views.flip and random.random() < 0.5:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        moved[:, [0, 2]] = 1 - moved[:, [2, 0]]
    return np.asarray(view), moved[visible > 0]
