"""Knows which photos a model has learnt from, by the digests that it carries."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from keras_googlenet.data.inspection import Inspection
from keras_googlenet.data.photos import Photo

DIGEST_BYTES = 16


def remembering(seen: bytes | None, photos: Iterable[Photo]) -> bytes:
    """Returns `ModelSpec.seen` after more photos."""
    return b"".join(sorted(_split(seen or b"") | {photo.digest for photo in photos}))


def learnt(seen: bytes, digests: Iterable[bytes | None]) -> np.ndarray:
    known = _split(seen)
    return np.array([digest in known for digest in digests], bool)


def apart_from(inspection: Inspection, seen: bytes | None) -> Inspection:
    """Moves what a model has learnt from a held-out slice back to `train`.

    If that would leave little of the slice, it stays, and the report says what it holds.
    """
    if not seen or not inspection.validation_from_train:
        return inspection
    splits, held = inspection.splits, inspection.splits["validation"]
    old = learnt(seen, (photo.digest for photo in held))
    groups = {photo.group for photo, known in zip(held, old, strict=True) if known}
    new = [photo for photo in held if photo.group not in groups]
    if not groups or 4 * len(new) < len(held):
        return inspection
    train = splits["train"] + [photo for photo in held if photo.group in groups]
    return dataclasses.replace(inspection, splits=splits | {"train": train, "validation": new})


def _split(seen: bytes) -> set[bytes]:
    return {seen[at : at + DIGEST_BYTES] for at in range(0, len(seen), DIGEST_BYTES)}
