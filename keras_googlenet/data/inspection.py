"""Decodes every photo once, to find what would crash a run or flatter its accuracy."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.progress import track
from keras_googlenet.data.folders import LAYOUT
from keras_googlenet.data.photos import Listing, Photo
from keras_googlenet.images import decoding

MAX_LEFT_OUT = 0.05
TINY_CLASS = 10
HASHED_SIDE = 160
# A photo that is in several splits stays in the first of these.
PRECEDENCE = ("test", "validation", "train")


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something wrong with the data, and what was done about it.

    Attributes:
        kind: `unreadable`, `two_labels`, `leak`, `duplicate`, `unlabelled`, `empty_class` or
            `tiny_class`.
        subjects: The files or the class.
    """

    kind: str
    subjects: tuple[str, ...]
    detail: str


@dataclasses.dataclass(frozen=True)
class Inspection:
    """The usable photos of `train`, `validation` and `test`, and what was found on the way."""

    origin: str
    labels: tuple[str, ...]
    splits: dict[str, list[Photo]]
    findings: tuple[Finding, ...]
    found: int
    validation_from_train: bool

    @property
    def bad_files(self) -> list[str]:
        return [
            name
            for f in self.findings
            if f.kind in ("unreadable", "two_labels")
            for name in f.subjects
        ]

    @property
    def fingerprint(self) -> str:
        """Changes when what training sees changes, but not when files are moved or renamed."""
        seen = [
            (split, "|".join(p.labels or ()), p.digest)
            for split in PRECEDENCE[1:]
            for p in self.splits[split]
        ]
        return hashlib.sha256(repr(seen).encode()).hexdigest()

    def summary(self) -> dict[str, Any]:
        counts = {
            split: collections.Counter(label for p in photos for label in p.labels or ())
            for split, photos in self.splits.items()
        }
        names = dict.fromkeys(
            [*self.labels, *(label for count in counts.values() for label in count if label)]
        )
        return {
            "origin": self.origin,
            "found": self.found,
            "left_out": len(self.bad_files),
            "splits": {split: len(photos) for split, photos in self.splits.items()},
            "validation_from_train": self.validation_from_train,
            "classes": {
                name: {split: count[name] for split, count in counts.items()} for name in names
            },
            "findings": [dataclasses.asdict(finding) for finding in self.findings],
        }

    def require_usable(self) -> None:
        """Raises `UsageError` if so many files are bad that the rest may not be the whole story."""
        if len(self.bad_files) > max(2, MAX_LEFT_OUT * self.found) or not any(self.splits.values()):
            raise UsageError(
                f"{len(self.bad_files)} of {self.found} files in {self.origin} are unreadable or "
                f"under two labels, which is over {MAX_LEFT_OUT:.0%}: "
                f"{abbreviate(self.bad_files, 3)}. Fix or remove them; `keras-googlenet check` "
                "lists them all."
            )

    def require_trainable(self) -> None:
        """Raises `UsageError` unless a classifier can be trained and validated on this data."""
        self.require_usable()
        if len(self.labels) < 2:
            found = f"one class, {self.labels[0]!r}," if self.labels else "no training classes"
            raise UsageError(
                f"Found {found} in {self.origin}. Training needs two or more: {LAYOUT}."
            )
        for split in PRECEDENCE[:2]:
            if extra := sorted(
                {label for p in self.splits[split] for label in p.labels or ()} - set(self.labels)
            ):
                raise UsageError(
                    f"The {split} split has classes that training lacks: {abbreviate(extra)}. "
                    f"Expected only {abbreviate(self.labels)}. Add training photos for them, or "
                    "rename or remove them."
                )
        if not any(photo.labels for photo in self.splits["validation"]):
            raise UsageError(
                f"{self.origin} has too few photos to hold any out. Add more, or a val folder."
            )


def inspect_photos(listing: Listing) -> Inspection:
    """Leaves out bad files, keeps each photo in one split, and makes sure of a validation split."""
    entries = [(split, photo) for split, photos in listing.splits.items() for photo in photos]
    findings = []
    copies: dict[bytes, list[tuple[str, Photo]]] = collections.defaultdict(list)
    digests = map_in_order(_digest, (photo for _, photo in entries))
    for digest, (split, photo) in zip(
        track(digests, "Checking photos", len(entries)), entries, strict=True
    ):
        if isinstance(digest, str):
            findings.append(Finding("unreadable", (photo.name,), f"left out: {digest}"))
        else:
            copies[digest].append((split, dataclasses.replace(photo, digest=digest)))

    splits: dict[str, list[Photo]] = {split: [] for split in reversed(PRECEDENCE)}
    for _, group in sorted(copies.items()):  # By hash: an order that no file name affects.
        names = tuple(photo.name for _, photo in group)
        if len(labels := {"|".join(p.labels) for _, p in group if p.labels is not None}) > 1:
            findings.append(
                Finding("two_labels", names, f"left out: one photo as {abbreviate(sorted(labels))}")
            )
            continue
        group = [entry for entry in group if entry[1].labels is not None] or group
        home = min((split for split, _ in group), key=PRECEDENCE.index)
        splits[home] += [photo for split, photo in group if split == home]
        if any(split != home for split, _ in group):
            findings.append(Finding("leak", names, f"in several splits: kept only in {home}"))
        elif len(names) > 1:
            findings.append(
                Finding("duplicate", names, "the same photo: kept together in one split")
            )

    counts = collections.Counter(label for p in splits["train"] for label in p.labels or ())
    for label in listing.classes:
        if not counts[label]:
            findings.append(Finding("empty_class", (label,), "no training photos: not a class"))
        elif counts[label] < TINY_CLASS:
            findings.append(
                Finding("tiny_class", (label,), f"only {counts[label]} training photos")
            )
    classes = tuple(label for label in listing.classes if counts[label])
    if classes and (
        loose := tuple(p.name for photos in splits.values() for p in photos if p.labels is None)
    ):
        findings.append(
            Finding("unlabelled", loose, "in no class folder: not trained on or scored")
        )
    held_out = not splits["validation"]
    if held_out:
        splits["train"], splits["validation"] = hold_out(splits["train"])
    return Inspection(listing.origin, classes, splits, tuple(findings), len(entries), held_out)


def hold_out(photos: Sequence[Photo]) -> tuple[list[Photo], list[Photo]]:
    """Splits off a share of each class for validation: 20% of a small set, down to 10% of a large.

    The choice goes by each photo's hash, so it needs no seed, copies stay together, and adding
    photos moves few of the others. A class with two different photos is on both sides.
    """
    share = min(max(300 / max(len(photos), 1), 0.1), 0.2, 20_000 / max(len(photos), 1))
    by_class: dict[object, set[bytes]] = collections.defaultdict(set)
    for photo in photos:
        by_class[photo.labels].add(photo.digest)
    chosen: set[bytes] = set()
    for digests in by_class.values():
        chosen.update(sorted(digests)[: min(max(1, round(share * len(digests))), len(digests) - 1)])
    return [p for p in photos if p.digest not in chosen], [p for p in photos if p.digest in chosen]


def _digest(photo: Photo) -> bytes | str:
    """Returns a hash of the pixels, or the reason why there are none."""
    try:
        image = decoding.decode(photo.source, HASHED_SIDE)
    except decoding.UnreadableImageError as error:
        return error.reason
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.digest()[:16]
