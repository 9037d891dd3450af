"""YOLO's text files, with the class names in `data.yaml`, `obj.names` or `classes.txt`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate
from keras_googlenet.data.boxes import tree as files
from keras_googlenet.data.boxes.tree import Annotation, Annotations, Tree
from keras_googlenet.data.folders import SPLITS
from keras_googlenet.data.photos import Box

NAME_LISTS = ("classes.txt", "labels.txt")
ROW = rb"^\W{0,3}\d+(\s+[-+.\deE]+){4}"


def read_yolo(tree: Tree) -> Annotations | None:
    texts = [p for p in tree.files[".txt"] if p.name.lower() not in NAME_LISTS]
    labels = {photo: path for path in texts if (photo := tree.find(path, f"{path.stem}."))}
    yamls = tree.files[".yaml"] + tree.files[".yml"]
    configs = {
        path: _load(path) for path in yamls if files.starts_with(path, rb"(^|[\r\n])\W*names\W*:")
    }
    if not (labels and configs) and not any(files.starts_with(p, ROW) for p in labels.values()):
        return None
    names = _names(tree, configs, {folder for path in labels.values() for folder in path.parents})
    lists = [(s, p) for name, s in SPLITS.items() for p in texts if p.stem.lower() == name]
    listed = tree.listed(lists)
    for path, config in configs.items():
        with files.reading(path, "a YOLO configuration"):
            listed |= _configured(tree, path, config)
    rest = None if "train" in listed.values() else "train"
    splits = {photo: listed.get(photo) or tree.split_of(photo) or rest for photo in tree.photos}
    # No file means no object, except in a split that has no files at all.
    labelled = {splits[photo] for photo in labels}
    found = []
    for photo, split in splits.items():
        boxes = [*_boxes(labels[photo], names)] if photo in labels else []
        found.append(Annotation(photo, boxes if split in labelled else None, None, split))
    used = set(labels.values())
    strays = (path for path in texts if path not in used and files.starts_with(path, ROW))
    found += [Annotation(path.with_suffix(".jpg"), [], None, "train") for path in strays]
    return Annotations(found, [*names.values()])


def _load(path: Path) -> dict[str, Any]:
    with files.reading(path, "a YOLO configuration"):
        try:  # All stays text, or a class named `no` would be False.
            return dict(yaml.load(files.read_bytes(path), yaml.BaseLoader))
        except yaml.YAMLError as error:
            raise ValueError(error) from error


def _names(tree: Tree, configs: dict[Path, dict[str, Any]], above: set[Path]) -> dict[int, str]:
    found = {}
    for path, config in configs.items():
        with files.reading(path, "a YOLO configuration"):
            given = config["names"]
            if isinstance(given, str):
                raise ValueError("its names are not a list")
            pairs = given.items() if isinstance(given, dict) else enumerate(given)
            found[path] = dict(sorted((int(index), name.strip()) for index, name in pairs))
    lists = tree.files[".names"] + tree.files[".labels"]
    lists += [path for path in tree.files[".txt"] if path.name.lower() in NAME_LISTS]
    # A list that lies with the labels overrules one further up.
    lists = [path for path in lists if path.parent in above - {tree.root}] or lists
    found = found or {p: dict(enumerate(files.read_text(p).rstrip().splitlines())) for p in lists}
    if not found:
        raise UsageError(
            f"{tree.root} has YOLO's label files and no class names. Add classes.txt, with one "
            "name a line in the order of their numbers."
        )
    # labelImg writes a list into each folder, and it grows as classes are met.
    longest = max(found.values(), key=len)
    if any(not names.items() <= longest.items() for names in found.values()):
        raise UsageError(f"{abbreviate(found, 3)} number the classes differently. Keep one.")
    return longest


def _configured(tree: Tree, path: Path, config: dict[str, Any]) -> dict[Path, str]:
    """Returns the splits that `data.yaml` gives. A photo that is in `train` stays there."""
    listed: dict[Path, str] = {}
    for key, split in reversed(SPLITS.items()):
        given = config.get(key) or []
        for entry in [given] if isinstance(given, str) else given:
            # It may be another machine's path, or start with a `..` too many.
            parts = f"{config.get('path', '')}/{entry}".replace("\\", "/").split("/")
            tails = (os.path.normpath("/".join(parts[i:])) for i in range(len(parts)))
            places = (path.parent / tail for tail in tails if not tail.startswith(("/", "..")))
            if (place := next(filter(Path.exists, places), None)) and place.is_file():
                listed |= tree.listed([(split, place)])
            elif place:
                inside = [photo for photo in tree.photos if photo.is_relative_to(place)]
                # The tail `images` of a missing `valid/images` is not the split.
                listed |= {p: split for p in inside if tree.split_of(p) in (None, split)}
    return listed


def _boxes(path: Path, names: dict[int, str]) -> Iterator[Box]:
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        with files.reading(f"Line {number} of {path}", "a YOLO box"):
            index, *values = map(float, line.split())
            if index not in names:
                raise ValueError(f"class {index:g} is not among the {len(names)} names")
            if any(value > 2 for value in values[:4]):
                raise ValueError("it must give shares of the photo, from 0 to 1, and not pixels")
            if len(values) >= 6 and len(values) % 2 == 0:  # An outline, or a rotated box.
                across, down = values[::2], values[1::2]
                yield Box(names[int(index)], min(across), min(down), max(across), max(down))
            elif len(values) == 4:
                x, y, w, h = values
                yield Box(names[int(index)], x - w / 2, y - h / 2, x + w / 2, y + h / 2)
            else:
                raise ValueError(f"it has {len(values) + 1} numbers, where a box has 5")
