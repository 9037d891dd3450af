"""Pascal VOC, with one XML file a photo, and CVAT's own XML, with one for all."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from keras_googlenet.data.boxes import tree as files
from keras_googlenet.data.boxes.tree import Annotation, Annotations, Tree
from keras_googlenet.data.folders import SPLITS
from keras_googlenet.data.photos import Box

# `trainval` comes first, so that `train` and `val` overrule it.
LISTS = {"default": "train", "trainval": "train"} | SPLITS


def read_voc(tree: Tree) -> Annotations | None:
    if not (paths := [p for p in tree.files[".xml"] if files.starts_with(p, rb"<annotation[\s>]")]):
        return None
    lists = [
        (split, path)
        for name, split in LISTS.items()
        for path in tree.files[".txt"]
        if path.stem.lower() == name and path.parent.name.lower() in ("main", "imagesets")
    ]
    listed = tree.listed(lists)
    # Where there is a list for training, a photo that is on no list is in no split.
    rest = None if any(split == "train" for split, _ in lists) else "train"
    found = []
    for path in paths:
        with files.reading(path, "a Pascal VOC file"):
            root = _parse(path, files.SMALL_FILE_BYTES)
            name = (root.findtext("filename") or "").strip()
            # Files are often renamed in pairs, which leaves the name inside out of date.
            photo = tree.find(path, f"{path.stem}{Path(name).suffix}", path.stem, name)
            size = _number(root, "size/width"), _number(root, "size/height")
            boxes = [*map(_voc_box, root.iterfind("object"))]
        photo = photo or path.with_suffix(".jpg")
        split = listed.get(photo) or tree.split_of(path, photo) or rest
        found.append(Annotation(photo, boxes, size, split))
    return Annotations(found)


def read_cvat(tree: Tree) -> Annotations | None:
    if not (paths := [p for p in tree.files[".xml"] if files.starts_with(p, rb"<annotations>")]):
        return None
    found = []
    for path in paths:
        with files.reading(path, "a CVAT file"):
            for image in _parse(path, files.LARGE_FILE_BYTES).iterfind("image"):
                name, split = image.attrib["name"], SPLITS.get(image.get("subset", "").lower())
                photo = tree.find(path, name, split=split) or path.parent / name
                boxes = [*map(_cvat_box, image.iterfind("box"))]
                size = float(image.attrib["width"]), float(image.attrib["height"])
                split = split or tree.split_of(path, photo) or "train"
                found.append(Annotation(photo, boxes, size, split))
    return Annotations(found)


def _parse(path: Path, limit: int) -> Element:
    """Refuses a file that declares an entity."""
    return ElementTree.fromstring(files.read_bytes(path, limit))


def _voc_box(item: Element) -> Box:
    fields = {e.tag: e.text or "" for e in (*item, *item.iterfind("bndbox/*"))}
    left, top, right, bottom = (float(fields[k]) for k in ("xmin", "ymin", "xmax", "ymax"))
    difficult = fields.get("difficult", "").strip().lower() in ("1", "true")
    return Box(fields["name"], left, top, right, bottom, difficult)


def _cvat_box(item: Element) -> Box:
    left, top, right, bottom = (float(item.attrib[k]) for k in ("xtl", "ytl", "xbr", "ybr"))
    return Box(item.attrib["label"], left, top, right, bottom)


def _number(root: Element, place: str) -> float:
    return float((root.findtext(place) or "").strip() or 0)
