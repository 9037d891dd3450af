"""Says which photos are near copies, from a small descriptor of each.

A descriptor is a layout (an 8x8 thumbnail) followed by a palette (a colour histogram). The layout
survives resizing, recompression and small shifts. The palette also survives a change of angle, but
is weaker evidence, so alone it links only photos that have the same labels.
"""

import collections
from collections.abc import Hashable, Sequence

import numpy as np
from PIL import Image

from keras_googlenet.data.neighbours import UNIT, Link, distances, spanning_links

LAYOUT_SIDE = 8
LAYOUT_LENGTH = 3 * LAYOUT_SIDE**2
PALETTE_BINS = (4, 9, 9)  # Brightness, blue and red.
LENGTH = LAYOUT_LENGTH + int(np.prod(PALETTE_BINS))
# Distances are 1 - cosine, added up over the parts that are compared.
COPY_LIMIT = 0.15
SCENE_LIMITS = (0.02, 0.035)  # For a set with no bursts, and for one that is all bursts.
STRANGERS = 256


def describe(image: Image.Image) -> np.ndarray:
    """Returns `LENGTH` integers for an RGB image. Each of the two parts is about `UNIT` long."""
    small = image.resize((32, 32), Image.Resampling.BILINEAR)
    layout = np.asarray(small.resize((LAYOUT_SIDE,) * 2, Image.Resampling.BILINEAR), float)
    layout = (layout - layout.mean((0, 1))).ravel()
    layout /= np.linalg.norm(layout) + 1  # A blank frame has no length.

    luma, *chroma = np.asarray(small.convert("YCbCr"), float).reshape(-1, 3).T
    # Most colours are close to grey, so the bins are finer there.
    places = [luma / 255, *(0.5 + np.sign(c - 128) * np.sqrt(abs(c - 128)) / 18 for c in chroma)]
    # A pixel is shared between the bins beside it, so that a slight tint changes little.
    bright, blue, red = (
        np.maximum(1 - abs(place.clip(0, 1) * (bins - 1) - np.arange(bins)[:, None]), 0)
        for place, bins in zip(places, PALETTE_BINS, strict=True)
    )
    palette = np.sqrt((bright[:, None] * blue) @ red.T / len(luma)).ravel()
    return np.rint(np.concatenate([layout, palette]) * UNIT).astype(np.int16)


def find_links(
    descriptors: np.ndarray, labels: Sequence[Hashable]
) -> tuple[list[Link], list[Link]]:
    """Returns the links between copies, and those made by palette alone. Rows are in hash order.

    The limits shrink fast where photos of other classes are close too, as with digits or a fixed
    camera: looking alike says little there, and would chain the whole set together.
    """
    classes = collections.defaultdict(list)
    for row, label in enumerate(labels):
        classes[label].append(row)
    # Photos with no label may be of any class, and with one class there are no others to go by.
    kinds = np.arange(len(labels))
    for label, rows in classes.items():
        if label is not None and len(classes) > 1:
            kinds[rows] = rows[0]
    palettes = descriptors[:, LAYOUT_LENGTH:]
    # All grey photos have much the same palette, so it neither makes nor confirms a match.
    neutral = palettes.reshape(-1, *PALETTE_BINS)[:, :, PALETTE_BINS[1] // 2, PALETTE_BINS[2] // 2]
    coloured = np.square(neutral / UNIT).sum(1) < 0.9

    apart = _distance_to_strangers(descriptors, kinds)
    limits = np.minimum(COPY_LIMIT, apart * np.maximum(apart / np.where(coloured, 2, 3), 0.05))
    copies = spanning_links(descriptors, limits, np.arange(len(labels)))

    tight, loose = SCENE_LIMITS
    limits = coloured * np.minimum(loose, 3 * _distance_to_strangers(palettes, kinds) ** 2)
    scenes = [
        link
        for rows in classes.values()
        for link in spanning_links(palettes, limits, np.array(rows))
    ]
    # The more of a set is plainly in bursts, the likelier that a looser match is one too.
    plain = copies + [link for link in scenes if link.distance < tight]
    in_bursts = len({row for link in plain for row in (link.first, link.second)}) / len(labels)
    return copies, [link for link in scenes if link.distance < tight + in_bursts * (loose - tight)]


def _distance_to_strangers(vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Returns how far each row is from the nearest twentieth of a sample of the other kinds."""
    # The first few of each kind, so that a rare class is in the sample too.
    seen: collections.Counter[int] = collections.Counter()
    turns = []
    for kind in kinds.tolist():
        turns.append(seen[kind])
        seen[kind] += 1
    sample = np.argsort(turns, kind="stable")[:STRANGERS]
    result = np.zeros(len(vectors), np.float32)
    for start in range(0, len(vectors), 4096):
        rows = slice(start, start + 4096)
        other = kinds[rows, None] != kinds[sample]
        ranked = np.sort(np.where(other, distances(vectors[rows], vectors[sample]), np.inf))
        # Not the very nearest, which may be a copy under the wrong label.
        rank = np.minimum(other.sum(1) // 20 + 1, len(sample) - 1)
        result[rows] = ranked[np.arange(len(ranked)), rank]
    return result
