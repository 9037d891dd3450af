"""Finds the photos, classes and splits in a folder. It only ever reads."""

import os
from collections.abc import Iterator
from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate, normalize
from keras_googlenet.data.photos import Listing, Photo
from keras_googlenet.images import decoding

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db"}
# Files with these endings are meant as photos, so they are reported if they cannot be read.
PHOTO_ENDINGS = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".mpo",
        ".png",
        ".webp",
        ".gif",
        ".bmp",
        ".tif",
        ".tiff",
        ".avif",
        ".heic",
        ".heif",
        ".hif",
        ".jxl",
        ".jp2",
        ".ppm",
        ".pgm",
        ".psd",
        ".dcm",
        ".dng",
        ".cr2",
        ".cr3",
        ".nef",
        ".arw",
        ".raf",
        ".orf",
        ".rw2",
    ]
)
LAYOUT = "one folder a class (photos/cats/1.jpg), or train, val and test folders of those"


def find_photos(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    return filter(_is_photo, find_files(folder, above))


def find_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yields the files in a folder and below it, in a fixed order, following symbolic links."""
    real = folder.resolve()
    if real in above:  # A link that leads back up.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from find_files(entry, above | {real})
        elif entry.is_file() or not entry.exists():  # A broken link is reported; a pipe would hang.
            yield entry


def list_folder(folder: str | os.PathLike[str]) -> Listing:
    """Lists a folder of class folders, a folder of splits, or a flat folder of unlabelled photos.

    Raises:
        UsageError: If there are no photos, or the layout can be read in two ways.
    """
    root = Path(folder)
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder or a CSV file. Expected {LAYOUT}.")
    folders = _split_folders(root) or {"train": root}
    splits = {split: photos for split, path in folders.items() if (photos := _labelled(path, root))}
    if not splits:
        raise UsageError(f"Found no photos in {root}. Expected {LAYOUT}.")
    named = _entries(folders["train"]) if "train" in folders else []
    classes = tuple(sorted({_label(path) for path in named if path.is_dir()}))
    return Listing(str(root), splits, classes, root.absolute())


def _split_folders(root: Path) -> dict[str, Path]:
    children = [path for path in _entries(root) if path.is_dir() and any(find_photos(path))]
    named = [path for path in children if path.name.lower() in SPLITS]
    if others := [path.name for path in children if path not in named]:
        if not any(entry.is_dir() for path in named for entry in _entries(path)) and len(named) < 2:
            return {}  # A class can be called "train", beside "bus" and "car".
        raise UsageError(
            f"{root} has the split folders {abbreviate(p.name for p in named)} and also photos in "
            f"{abbreviate(others)}. Expected {LAYOUT}: move or rename one or the other."
        )
    splits = {SPLITS[path.name.lower()]: path for path in named}
    if len(splits) < len(named):
        raise UsageError(
            f"{root} has two folders for one split, among {abbreviate(p.name for p in named)}. "
            "Keep one."
        )
    return splits


def _labelled(folder: Path, root: Path) -> list[Photo]:
    photos = []
    for entry in _entries(folder):
        if entry.is_dir():
            label, above = _label(entry), frozenset({root.resolve(), folder.resolve()})
            photos += [Photo(str(path), (label,)) for path in find_photos(entry, above)]
        elif _is_photo(entry):
            photos.append(Photo(str(entry), None))
    return photos


def _label(folder: Path) -> str:
    label = normalize(folder.name)
    if len(label.splitlines()) != 1 or label.encode(errors="replace").decode() != label:
        raise UsageError(
            f"The folder {str(folder)!r} cannot name a class. Rename it to one line of UTF-8 text."
        )
    return label


def _entries(folder: Path) -> list[Path]:
    return sorted(
        p for p in folder.iterdir() if not p.name.startswith(".") and p.name.lower() not in LITTER
    )


def _is_photo(path: Path) -> bool:
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        return False
    if path.suffix.lower() in PHOTO_ENDINGS:
        return True
    try:
        with decoding.opened(path):
            return True
    except decoding.UnreadableImageError as error:
        return not isinstance(error, decoding.NotAnImageError)
