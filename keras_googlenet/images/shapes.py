"""Draws pictures of scattered shapes with their boxes, for a detector that needs no download."""

import numpy as np
from PIL import Image, ImageDraw

from keras_googlenet.core.spec import Size

SHAPES = ("disc", "square", "triangle")

type Shape = tuple[str, int, int, int, int]


def draw_scene(seed: int, size: Size = (120, 160)) -> tuple[Image.Image, list[Shape]]:
    """Returns a picture, and each shape's name, left, top, right and bottom. None overlap."""
    random = np.random.default_rng(seed)
    ground = random.integers(20, 110, (4, 5, 3), dtype=np.uint8)
    image = Image.fromarray(ground).resize(size[::-1], Image.Resampling.BICUBIC)
    pen, shapes = ImageDraw.Draw(image), list[Shape]()
    for _ in range(random.integers(2, 7)):
        side = round(min(size) * random.uniform(0.2, 0.45))
        top, left = (int(random.integers(length - side)) for length in size)
        right, bottom = left + side, top + side
        if any(left < c and a < right and top < d and b < bottom for _, a, b, c, d in shapes):
            continue
        name, colour = SHAPES[random.integers(3)], tuple(random.integers(130, 256, 3).tolist())
        if name == "triangle":
            pen.polygon([(left, bottom), (right, bottom), (left + side / 2, top)], colour)
        else:
            (pen.ellipse if name == "disc" else pen.rectangle)((left, top, right, bottom), colour)
        shapes.append((name, left, top, right, bottom))
    return image, shapes
