"""COCO's JSON, with one file a split."""

import collections
import json
import re
from pathlib import Path
from typing import Any

from keras_googlenet.data.boxes import tree as files
from keras_googlenet.data.boxes.tree import Annotation, Annotations, Tree
from keras_googlenet.data.folders import SPLITS
from keras_googlenet.data.photos import Box

MARKS = rb'"(images|annotations|categories)"\s*:\s*\['
FIELDS = rb'"(bbox|file_name)"'


def read_coco(tree: Tree) -> Annotations | None:
    paths = [path for path in tree.files[".json"] if files.starts_with(path, MARKS)]
    # COCO's own download has captions and key points of the same photos beside them.
    paths = [path for path in paths if path.name.startswith("instances")] or paths
    found, classes = [], list[str]()
    for path in paths:
        with files.reading(path, "a COCO file"):
            text = files.read_bytes(path, files.LARGE_FILE_BYTES)
            if not re.search(FIELDS, text.replace(b"\0", b"")):
                continue
            content = json.loads(text)
            names = {str(each["id"]): str(each["name"]) for each in content["categories"]}
            found += _annotations(tree, path, content, names)
            classes += names.values()
    # Roboflow adds a parent of all categories, which is no class.
    used = {box.label for each in found for box in each.boxes or ()}
    return Annotations(found, [name for name in classes if name in used]) if used else None


def _annotations(
    tree: Tree, path: Path, content: dict[str, Any], names: dict[str, str]
) -> list[Annotation]:
    images = {str(image["id"]): image for image in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have one id")
    boxes = collections.defaultdict(list)
    for each in content.get("annotations", ()):
        image, category = str(each["image_id"]), str(each["category_id"])
        if image not in images or category not in names:
            raise ValueError(f"a box is of image {image} and category {category}; one is unlisted")
        if "bbox" in each:
            left, top, width, height = map(float, each["bbox"])
            crowd = bool(int(each.get("iscrowd") or 0))
            corners = left, top, left + width, top + height
            boxes[image].append(Box(names[category], *corners, crowd, crowd))
    words = re.findall(r"[a-z]+", path.stem.lower())
    split = tree.split_of(path) or next(filter(None, map(SPLITS.get, words)), None)
    found = []
    for key, image in images.items():
        name = image["file_name"]
        photo = tree.find(path, name, split=split) or tree.find(path, name) or path.parent / name
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        # A file with no boxes at all lists photos whose answers are withheld.
        own = boxes[key] if content.get("annotations") else None
        found.append(Annotation(photo, own, size, split or tree.split_of(photo) or "train"))
    return found
