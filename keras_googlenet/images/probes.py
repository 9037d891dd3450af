"""Draws pictures to try a model on, where there are no photos."""

import numpy as np
from PIL import Image, ImageDraw

from keras_googlenet.core.spec import Size


def draw_pictures(count: int, size: Size) -> np.ndarray:
    """Returns discs on coloured grounds as uint8. They are the same every time."""
    random, pictures = np.random.default_rng(0), []
    for _ in range(count):
        ground = random.normal(random.integers(256, size=3), random.uniform(10, 90), (3, 4, 3))
        image = Image.fromarray(ground.clip(0, 255).astype(np.uint8))
        image = image.resize(size[::-1], Image.Resampling.BICUBIC)
        for _ in range(random.integers(1, 12)):
            centre = tuple(random.uniform(0.05, 0.95, 2) * image.size)
            colour = tuple(random.integers(256, size=3).tolist())
            ImageDraw.Draw(image).circle(centre, min(size) * random.uniform(0.04, 0.3), colour)
        pictures.append(np.asarray(image))
    return np.stack(pictures)
