"""How a photo becomes a model's input."""

import numpy as np
from PIL import Image

from keras_googlenet.images.decoding import Source, decode

MIN_SIZE, MAX_SIZE = 64, 1024  # The sides that a model's input may have.
CROP_FRACTION = 224 / 256

Size = tuple[int, int]


def resized_side(size: Size) -> int:
    """Returns the short side that a photo is brought to before its centre is cut out."""
    return round(max(size) / CROP_FRACTION)


def center_crop(image: Image.Image, size: Size) -> np.ndarray:
    """Resizes the short side to size x 256/224, antialiased, and returns the centre as uint8."""
    height, width = size
    full = covering(image, (round(height / CROP_FRACTION), round(width / CROP_FRACTION)))
    return np.asarray(cut(image, full, ((full[0] - height) // 2, (full[1] - width) // 2), size))


def covering(image: Image.Image, size: Size) -> Size:
    """Returns the height and width at which a photo just covers `size`."""
    scale = max(size[0] / image.height, size[1] / image.width)
    return round(image.height * scale), round(image.width * scale)


def cut(image: Image.Image, full: Size, corner: tuple[int, int], size: Size) -> Image.Image:
    """Returns a part of the photo resized to `full`. All three are in (height, width) order."""
    # Resizing only the part that is kept gives the same pixels, and a panorama costs no more.
    (top, left), (height, width) = corner, size
    down, across = image.height / full[0], image.width / full[1]
    right, bottom = (
        min((left + width) * across, image.width),
        min((top + height) * down, image.height),
    )
    box = (left * across, top * down, right, bottom)
    return image.resize((width, height), Image.Resampling.BILINEAR, box)


def shrink(image: Image.Image, short_side: int) -> Image.Image:
    """Brings a photo's short side down to `short_side`. A smaller photo is left as it is."""
    scale = min(1.0, short_side / min(image.size))
    size = round(image.width * scale), round(image.height * scale)
    return image.resize(size, Image.Resampling.BILINEAR)


def load_pixels(source: Source, size: Size) -> np.ndarray:
    """Returns what a model of this input size is given for a photo."""
    return center_crop(decode(source, resized_side(size)), size)
