"""How a photo becomes a model's input."""

import numpy as np
from PIL import Image

from keras_googlenet.core.spec import CENTRE, WHOLE, ModelSpec, Size
from keras_googlenet.images.decoding import Source, decode

MIN_SIZE, MAX_SIZE = 64, 1024  # The sides that our networks' inputs may have.
CROP_FRACTION = 224 / 256
INSTRUCTIONS = {
    WHOLE: "Resize the whole photo to the input, whatever its shape.",
    CENTRE: "Resize the photo's short side to the input's side x 256/224, and cut out the centre.",
}


def covered(spec: ModelSpec) -> Size:
    """Returns the height and width that a photo is resized to cover, before any cut."""
    share = CROP_FRACTION if spec.framing == CENTRE else 1
    return round(spec.size[0] / share), round(spec.size[1] / share)


def frame(image: Image.Image, spec: ModelSpec) -> np.ndarray:
    """Returns a model's view of a photo as uint8, resized bilinear and antialiased."""
    size = spec.size
    full = covering(image, covered(spec)) if spec.framing == CENTRE else size
    return np.asarray(cut(image, full, ((full[0] - size[0]) // 2, (full[1] - size[1]) // 2), size))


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


def load_pixels(source: Source, spec: ModelSpec) -> np.ndarray:
    """Returns what a model is given for a photo."""
    return frame(decode(source, max(covered(spec))), spec)
