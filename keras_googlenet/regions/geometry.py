"""Warps a region to a network's input, and moves a region onto its object."""

import numpy as np
from PIL import Image

from keras_googlenet.core.spec import Size

# R-CNN leaves 16 of its 227 pixels around the region.
CONTEXT = 16 / (227 - 2 * 16)
MEAN_COLOUR = (123, 117, 104)
MAX_STRETCH = 2.0


def warp(image: Image.Image, regions: np.ndarray, size: Size) -> list[np.ndarray]:
    """Returns each region with its context, stretched to `size`."""
    margin = np.ceil(np.multiply(image.size, CONTEXT)).astype(int) + 1
    padded = Image.new("RGB", tuple((image.size + 2 * margin).tolist()), MEAN_COLOUR)
    padded.paste(image, tuple(margin.tolist()))
    around = CONTEXT * (regions[:, 2:] - regions[:, :2])
    places = (regions + np.hstack([-around, around])) * (image.size * 2) + np.tile(margin, 2)
    return [
        np.asarray(padded.resize(size[::-1], Image.Resampling.BILINEAR, tuple(place)))
        for place in places.tolist()
    ]


def offsets(regions: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Returns R-CNN's regression targets: the centre's shift, and the sides' logarithmic change."""
    (centres, sides), (wanted, true) = _centred(regions), _centred(objects)
    return np.hstack([(wanted - centres) / sides, np.log(true / sides)])


def moved(regions: np.ndarray, by: np.ndarray) -> np.ndarray:
    """Undoes `offsets`."""
    centres, sides = _centred(regions)
    centres = centres + by[:, :2] * sides
    sides = sides * np.exp(by[:, 2:].clip(-MAX_STRETCH, MAX_STRETCH))
    return np.hstack([centres - sides / 2, centres + sides / 2]).clip(0, 1)


def _centred(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (corners[:, :2] + corners[:, 2:4]) / 2, corners[:, 2:4] - corners[:, :2]
