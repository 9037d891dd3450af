"""Decodes every photo once, to find what would crash a run or flatter its accuracy."""

import collections
import dataclasses
import hashlib
import os
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.progress import track
from keras_googlenet.data import groups
from keras_googlenet.data.boxes import sizes
from keras_googlenet.data.folders import LAYOUT
from keras_googlenet.data.likeness import describe
from keras_googlenet.data.photos import Finding, Listing, Photo
from keras_googlenet.data.splitting import hold_out, hold_out_format_1, validation_share
from keras_googlenet.images import decoding

MAX_LEFT_OUT = 0.05
LEFT_OUT = ("unreadable", "two_labels", "unplaced")
TINY_CLASS = 10
HASHED_SIDE = 160
# A photo that is in several splits stays in the first of these.
PRECEDENCE = ("test", "validation", "train")

Splits = dict[str, list[Photo]]


@dataclasses.dataclass(frozen=True)
class Inspection:
    """The usable photos of `train`, `validation` and `test`, and what was found on the way.

    Attributes:
        root: The folder that `relative` starts from.
        given: The usable photos in the user's own splits, before any were held out or moved.
        stored_fingerprint: Takes the place of the computed one, for a format-1 training folder.
    """

    origin: str
    labels: tuple[str, ...]
    splits: Splits
    findings: tuple[Finding, ...]
    found: int
    validation_from_train: bool
    root: Path | None = None
    given: Splits = dataclasses.field(default_factory=dict, repr=False)
    stored_fingerprint: str | None = None

    @property
    def bad_files(self) -> list[str]:
        return [name for f in self.findings if f.kind in LEFT_OUT for name in f.subjects]

    @property
    def photos(self) -> list[Photo]:
        return [photo for photos in self.splits.values() for photo in photos]

    @property
    def has_boxes(self) -> bool:
        return any(photo.boxes is not None for photo in self.photos)

    @property
    def fingerprint(self) -> str:
        """Changes when what training sees changes, but not when files are moved or renamed."""
        seen = [
            (split, "|".join(p.labels or ()), p.digest, *(p.boxes or ()))
            for split in PRECEDENCE[1:]
            for p in self.splits[split]
        ]
        return self.stored_fingerprint or hashlib.sha256(repr(seen).encode()).hexdigest()

    def as_format_1(self) -> Inspection:
        """Returns the split and the fingerprint that a format-1 training folder was started with.

        That split kept only exact copies together. Its unlabelled photos still go to `train`.
        """
        group = {p.digest: p.group for photos in self.splits.values() for p in photos}
        splits = {
            split: [dataclasses.replace(photo, group=group[photo.digest]) for photo in photos]
            for split, photos in self.given.items()
        }
        if held_out := not splits["validation"]:
            splits["train"], splits["validation"] = hold_out_format_1(splits["train"])
        return dataclasses.replace(
            self,
            splits=_loose_to_train(splits),
            findings=tuple(f for f in self.findings if f.kind != "one_scene_class"),
            validation_from_train=held_out,
            stored_fingerprint=dataclasses.replace(self, splits=splits).fingerprint,
        )

    def relative(self, name: str) -> str:
        """Returns a photo's name from the data's folder down, with no path of this machine."""
        if self.root:
            path, root = (Path(os.path.normpath(p.absolute())) for p in (Path(name), self.root))
            inside = root in path.parents
            name = path.relative_to(root).as_posix() if inside else path.name
        return name.encode(errors="replace").decode()

    def summary(self, relative: bool = False) -> dict[str, Any]:
        """Returns counts, findings and groups for JSON; with `relative`, fit to be sent on."""
        show = self.relative if relative else str
        findings = [
            f
            if f.kind.endswith("_class")
            else dataclasses.replace(f, subjects=tuple(map(show, f.subjects)))
            for f in self.findings
        ]
        counts = {
            split: collections.Counter(label for p in photos for label in p.labels or ())
            for split, photos in self.splits.items()
        }
        names = dict.fromkeys(
            [*self.labels, *(label for count in counts.values() for label in count if label)]
        )
        return {
            "origin": show(self.origin),
            "found": self.found,
            "left_out": len(self.bad_files),
            "splits": {split: len(photos) for split, photos in self.splits.items()},
            "validation_from_train": self.validation_from_train,
            "classes": {
                name: {split: count[name] for split, count in counts.items()} for name in names
            },
            **({"boxes": sizes.count_boxes(self.photos)} if self.has_boxes else {}),
            "findings": [dataclasses.asdict(finding) for finding in findings],
            "groups": [
                {split: [show(p.name) for p in photos] for split, photos in members.items()}
                for members in _groups(self.splits)
            ],
        }

    def require_boxes(self, feature: str) -> None:
        if not self.has_boxes:
            raise UsageError(f"{feature} needs boxes, and {self.origin} has none.")

    def require_usable(self) -> None:
        """Raises `UsageError` if so many files are bad that the rest may not be the whole story."""
        if len(self.bad_files) > max(2, MAX_LEFT_OUT * self.found) or not any(self.splits.values()):
            why = next((f.detail for f in self.findings if f.kind in LEFT_OUT), "")
            raise UsageError(
                f"{len(self.bad_files)} of {self.found} files in {self.origin} are unreadable or "
                f"unclearly labelled, which is over {MAX_LEFT_OUT:.0%}: "
                f"{abbreviate(self.bad_files, 3)}. The first is {why}. Fix or remove them; "
                "`keras-googlenet check` lists them all."
            )

    def require_trainable(self) -> None:
        """Raises `UsageError` unless a model can be trained and validated on this data."""
        self.require_usable()
        if self.has_boxes and not self.labels:
            raise UsageError(f"Found no boxes to train on in {self.origin}. Add a train split.")
        if len(self.labels) < 2 and not self.has_boxes:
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
                f"{self.origin} has too few photos, or too few groups of them, to hold any out. "
                "Add more, or a val split."
            )


def inspect_photos(listing: Listing) -> Inspection:
    """Leaves out bad files, keeps each photo in one split, and makes sure of a validation split."""
    entries = [(split, photo) for split, photos in listing.splits.items() for photo in photos]
    findings = [*listing.findings]
    copies: dict[bytes, list[tuple[str, Photo]]] = collections.defaultdict(list)
    descriptors = {}
    results = map_in_order(_examine, (photo for _, photo in entries))
    for result, (split, photo) in zip(
        track(results, "Checking photos", len(entries)), entries, strict=True
    ):
        if isinstance(result, str):
            findings.append(Finding("unreadable", (photo.name,), f"left out: {result}"))
        else:
            hashed, descriptors[hashed] = result
            copies[hashed].append((split, dataclasses.replace(photo, digest=hashed)))

    given: Splits = {split: [] for split in reversed(PRECEDENCE)}
    for _, same in sorted(copies.items()):  # By hash: an order that no file name affects.
        if finding := _place_copies(same, given):
            findings.append(finding)
    counts = collections.Counter(label for p in given["train"] for label in p.labels or ())
    classes = tuple(label for label in listing.classes if counts[label])
    splits, held_out = _split(given, descriptors)
    findings += _class_findings(listing.classes, counts, splits)
    findings += _group_findings(splits, held_out)
    findings += sizes.size_findings(splits["train"], sizes.suited_side(splits["train"]))
    if empty := tuple(p.name for ps in splits.values() for p in ps if p.boxes == p.labels == ()):
        findings.append(Finding("background", empty, "has no object: kept, to teach that"))
    return Inspection(
        listing.origin,
        classes,
        splits,
        tuple(findings),
        len(entries) + sum(f.kind in LEFT_OUT for f in listing.findings),
        held_out,
        listing.root,
        given,
    )


def digest(photo: Photo) -> bytes | None:
    """Returns the hash that inspection gives a photo's pixels, or None if it cannot be read."""
    try:
        return _hash(decoding.decode(photo.source, HASHED_SIDE))
    except decoding.UnreadableImageError:
        return None


def _hash(image: Image.Image) -> bytes:
    hashed = hashlib.sha256(repr(image.size).encode())
    hashed.update(image.tobytes())
    return hashed.digest()[:16]


def _examine(photo: Photo) -> tuple[bytes, np.ndarray] | str:
    """Returns the digest and the descriptor, or the reason why there are none."""
    try:
        image = decoding.decode(photo.source, HASHED_SIDE)
    except decoding.UnreadableImageError as error:
        return error.reason
    return _hash(image), describe(image)


def _place_copies(copies: list[tuple[str, Photo]], splits: Splits) -> Finding | None:
    """Adds the exact copies of one photo to the one split where they belong, if any."""
    names = tuple(photo.name for _, photo in copies)
    if len(labels := {"|".join(p.labels) for _, p in copies if p.labels is not None}) > 1:
        return Finding("two_labels", names, f"left out: one photo as {abbreviate(sorted(labels))}")
    copies = [entry for entry in copies if entry[1].labels is not None] or copies
    home = min((split for split, _ in copies), key=PRECEDENCE.index)
    splits[home] += [photo for split, photo in copies if split == home]
    if any(split != home for split, _ in copies):
        return Finding("leak", names, f"in several splits: kept only in {home}")
    if len(names) > 1:
        return Finding("duplicate", names, "the same photo: kept together in one split")
    return None


def _split(given: Splits, descriptors: dict[bytes, np.ndarray]) -> tuple[Splits, bool]:
    """Gives every photo its group, and says whether validation had to come out of train."""
    splits = _loose_to_train(given)
    everything = [photo for photos in splits.values() for photo in photos]
    pairs = []
    if held_out := not splits["validation"]:
        # From train alone, so that test photos have no say in the split.
        train = splits["train"]
        pairs = groups.near_pairs(train, descriptors)
        parts = groups.divisible(train, pairs, validation_share(len(train)))
        splits["train"], splits["validation"] = hold_out(parts)
    if not held_out or splits["test"]:
        pairs += groups.near_pairs(everything, descriptors)
    whole = groups.connect(everything, pairs)
    return {
        split: [dataclasses.replace(photo, group=whole[photo.digest]) for photo in photos]
        for split, photos in splits.items()
    }, held_out


def _loose_to_train(splits: Splits) -> Splits:
    """Moves unlabelled photos out of validation, unless there are no labels to score at all."""
    train, validation = splits["train"], splits["validation"]
    if any(photo.labels is not None for photo in train + validation):
        train = train + [photo for photo in validation if photo.labels is None]
        validation = [photo for photo in validation if photo.labels is not None]
    return splits | {"train": train, "validation": validation}


def _class_findings(
    classes: Sequence[str], counts: collections.Counter[str], splits: Splits
) -> Iterator[Finding]:
    validated = {label for photo in splits["validation"] for label in photo.labels or ()}
    for label in classes:
        if not counts[label]:
            yield Finding("empty_class", (label,), "no training photos: not a class")
        elif counts[label] < TINY_CLASS:
            yield Finding("tiny_class", (label,), f"only {counts[label]} training photos")
        elif label not in validated:
            yield Finding("unvalidated_class", (label,), "no validation photos: not measured")
    loose = tuple(p.name for photos in splits.values() for p in photos if p.labels is None)
    if counts and loose:
        yield Finding("unlabelled", loose, "has no label: not trained on or scored")


def _group_findings(splits: Splits, held_out: bool) -> Iterator[Finding]:
    cut: set[str] = set()
    for members in _groups(splits):
        sides = {"train" if held_out and split == "validation" else split for split in members}
        if len(sides) > 1:
            names = tuple(photo.name for photos in members.values() for photo in photos)
            where = " and ".join(split for split in splits if split in sides)
            yield Finding(
                "near_leak", names, f"one group in {where}: kept, but may flatter accuracy"
            )
        if held_out and "train" in members:
            cut.update(label for p in members.get("validation", ()) for label in p.labels or ())
    if cut:
        detail = "mostly one group, so validation resembles training: add photos of other scenes"
        yield Finding("one_scene_class", tuple(sorted(cut)), detail)


def _groups(splits: Splits) -> list[Splits]:
    """Returns each group of two or more different photos by split, the largest first."""
    digests = collections.defaultdict(set)
    for photos in splits.values():
        for photo in photos:
            digests[photo.group].add(photo.digest)
    several = sorted((g for g in digests if len(digests[g]) > 1), key=lambda g: -len(digests[g]))
    members: dict[Hashable, Splits] = {group: {} for group in several}
    for split, photos in splits.items():
        for photo in photos:
            if photo.group in members:
                members[photo.group].setdefault(split, []).append(photo)
    return list(members.values())
