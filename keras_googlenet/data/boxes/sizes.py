"""How large a set's objects are, and the input that they need."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from keras_googlenet.core.spec import USUAL_SIDE
from keras_googlenet.data.photos import Box, Finding, Photo

# Two cells of the finest map. Under one cell, an object is rarely found.
CLEAR_PIXELS, LEAST_PIXELS = 16, 8
# The share of a class that may fall below each.
UNCLEAR_SHARE, SMALL_SHARE = 0.15, 0.1
SIDE_STEP, MOST_USUAL_SIDE = 32, 320
# COCO's 32 and 96 pixels, as shares of its photos.
SIZES = {"small": 0.06, "medium": 0.18, "large": math.inf}


def side(box: Box) -> float:
    """Returns the side of a square of the same area, as a share of the photo's."""
    return math.sqrt((box.right - box.left) * (box.bottom - box.top))


def suited_side(photos: Sequence[Photo]) -> int:
    """Returns the input's side at which most objects are clear, within reason.

    That must hold for each class, since a rare one counts as much in mAP.
    """
    needed = (_needed_side(b, CLEAR_PIXELS, UNCLEAR_SHARE) for b in _by_class(photos).values())
    return min(max([USUAL_SIDE, *needed]), MOST_USUAL_SIDE)


def size_findings(photos: Sequence[Photo], input_side: int) -> Iterator[Finding]:
    for label, boxes in _by_class(photos).items():
        sides = np.array([*map(side, boxes)])
        if (share := np.mean(sides * input_side < LEAST_PIXELS)) > SMALL_SHARE:
            needed = _needed_side(boxes, LEAST_PIXELS, SMALL_SHARE)
            yield Finding(
                "small_object_class",
                (label,),
                f"{share:.0%} of its boxes are under {LEAST_PIXELS} pixels in an input of "
                f"{input_side}, and will mostly be missed: pass --image-size {needed}, or cut the "
                "photos into tiles",
            )


def count_boxes(photos: Iterable[Photo]) -> dict[str, dict[str, int]]:
    """Counts each class's boxes by size."""
    counts = {}
    for label, boxes in _by_class(photos).items():
        places = np.searchsorted([*SIZES.values()], [*map(side, boxes)]).tolist()
        counts[label] = {"count": len(boxes)} | {n: places.count(i) for i, n in enumerate(SIZES)}
    return counts


def _needed_side(boxes: Sequence[Box], pixels: int, share: float) -> int:
    """Returns the input's side at which only this share of the boxes has fewer pixels."""
    return SIDE_STEP * math.ceil(pixels / np.quantile([*map(side, boxes)], share) / SIDE_STEP)


def _by_class(photos: Iterable[Photo]) -> dict[str, list[Box]]:
    found: dict[str, list[Box]] = {}
    for box in (box for photo in photos for box in photo.boxes or ()):
        found.setdefault(box.label, []).append(box)
    return dict(sorted(found.items()))
