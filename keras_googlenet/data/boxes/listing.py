"""Recognises a box set, and brings every form to the same boxes on the upright photo."""

import collections
import math
import re
from collections.abc import Iterator
from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate, normalize
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.data.boxes.coco import read_coco
from keras_googlenet.data.boxes.tree import MAX_BOXES, Annotation, Annotations, Tree
from keras_googlenet.data.boxes.voc import read_cvat, read_voc
from keras_googlenet.data.boxes.yolo import read_yolo
from keras_googlenet.data.photos import Box, Finding, Listing, Photo
from keras_googlenet.images import decoding

FORMS = {"Pascal VOC": read_voc, "COCO": read_coco, "CVAT": read_cvat, "YOLO": read_yolo}
# Files that describe a whole set, and so may stand for it as DATA.
SET_ENDINGS = (".json", ".yaml", ".yml", ".xml")
SHAPE_TOLERANCE = 0.02
UNKNOWN_TURN = (
    "left out: EXIF turns the photo, and nothing shows whether its boxes were drawn before or "
    "after. Save it as your labelling tool showed it, with no orientation tag"
)

type Geometry = tuple[tuple[int, int], int]


def list_boxes(source: Path) -> Listing | None:
    """Lists a box set's folder, or one of its files. Returns None if it holds no annotations."""
    tree = Tree(source if source.is_dir() else source.parent)
    if source.is_file():
        ending = source.suffix.lower()
        for other in (*SET_ENDINGS, *[".txt"] * (ending in (".json", ".xml"))):
            tree.files[other] = [source] * (other == ending)
    forms = {name: found for name, read in FORMS.items() if (found := read(tree))}
    if not forms:
        return None
    first, *others = forms.values()
    if any(_counts(other) != _counts(first) for other in others):
        raise UsageError(
            f"{source} has boxes as {' and '.join(forms)}, and they differ. Move all but one form "
            "away, or give its own folder or file as DATA."
        )
    given = [each for each in first.photos if each.split]
    geometries = [*map_in_order(_geometry, (each.photo for each in given))]
    turns = [_is_on_stored(each, g) for each, g in zip(given, geometries, strict=True) if g]
    # Photos that show it speak for those that cannot, since one tool drew them all.
    habits = {turn for turn in turns if turn is not None}
    habit = habits.pop() if len(habits) == 1 else None

    splits, findings = collections.defaultdict[str, list[Photo]](list), []
    for each, geometry in zip(given, geometries, strict=True):
        photo, faults = _settle(each, geometry, habit)
        findings += faults
        splits[each.split or ""] += [photo] if photo else []
    known = {each.photo for each in first.photos}
    for path in (path for path in tree.photos if path not in known):
        splits[tree.split_of(path) or "train"].append(Photo(str(path), None))
    if unlisted := tuple(str(each.photo) for each in first.photos if not each.split):
        findings.append(Finding("unlisted", unlisted, "on no split's list: not used"))
    named = sorted({label for p in splits.get("train", ()) for label in p.labels or ()})
    classes = tuple(dict.fromkeys([*map(normalize, first.classes), *named]))
    return Listing(str(source), dict(splits), classes, tree.root.absolute(), tuple(findings))


def _counts(form: Annotations) -> dict[Path, int]:
    return {each.photo: len(each.boxes) for each in form.photos if each.boxes}


def _geometry(photo: Path) -> Geometry | None:
    try:
        return decoding.geometry(photo)
    except decoding.UnreadableImageError:
        return None


def _is_on_stored(each: Annotation, geometry: Geometry) -> bool | None:
    """Tells whether boxes were drawn before the EXIF turn, where the stated size shows it."""
    upright, orientation = geometry
    if orientation < 5 or not each.size or not all(each.size):
        return None
    after, before = (_same_shape(each.size, size) for size in (upright, upright[::-1]))
    return before if before != after else None


def _same_shape(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=SHAPE_TOLERANCE)


def _settle(
    each: Annotation, geometry: Geometry | None, habit: bool | None
) -> tuple[Photo | None, list[Finding]]:
    name = str(each.photo)
    if each.boxes is None or not geometry:  # Inspection names a photo that cannot be read.
        return Photo(name, None if each.boxes is None else (), boxes=()), []
    if len(each.boxes) > MAX_BOXES:
        raise UsageError(f"{name} has {len(each.boxes)} boxes. The limit is {MAX_BOXES} a photo.")
    (upright, orientation), shown = geometry, _is_on_stored(each, geometry)
    stored = orientation > 1 and bool(each.boxes) and (habit if shown is None else shown)
    if stored is None:
        return None, [Finding("unplaced", (name,), UNKNOWN_TURN)]
    own = upright[::-1] if stored and orientation >= 5 else upright
    # A photo that was scaled after it was labelled keeps its shape.
    size = (1, 1) if each.size is None else each.size if all(each.size) else own
    if each.size and each.boxes and not _same_shape(size, own):
        detail = f"its boxes are for {size[0]:g}x{size[1]:g} pixels, and it has {own[0]}x{own[1]}"
        return None, [Finding("unplaced", (name,), f"left out: {detail}")]
    boxes, findings = [], []
    for box, fault in _cleaned(each, size, own):
        boxes += [_turned(box, orientation) if stored else box] if box else []
        findings += [Finding(fault[0], (name,), fault[1])] if fault else []
    return Photo(name, tuple(sorted({box.label for box in boxes})), boxes=tuple(boxes)), findings


def _cleaned(
    each: Annotation, size: tuple[float, float], pixels: tuple[int, ...]
) -> Iterator[tuple[Box | None, tuple[str, str] | None]]:
    """Yields each box in shares of the photo, or None, and what was wrong with it."""
    seen = set()
    for given in each.boxes or ():
        label = normalize(given.label)
        if len(label.splitlines()) != 1 or re.search("[\0\ud800-\udfff]", label):
            raise UsageError(
                f"A box of {each.photo} has the class {abbreviate([label])}. Name it with one "
                "line of text."
            )
        shares = [value / side for value, side in zip(given.corners, size * 2, strict=True)]
        left, top, right, bottom = inside = [min(max(share, 0.0), 1.0) for share in shares]
        box = Box(label, left, top, right, bottom, given.ignored, given.crowd)
        edges = zip(shares, inside, pixels * 2, strict=True)
        past = shares != inside and any(abs(a - b) * side > 1 for a, b, side in edges)
        if not (left < right and top < bottom):  # Nor is NaN.
            yield None, ("empty_box", f"dropped: {_named(given)} has no area in the photo")
        elif box in seen:
            yield None, ("repeated_box", f"dropped: {_named(given)} is there twice")
        else:
            yield (
                box,
                ("clipped_box", f"clipped: {_named(given)} passes the edge") if past else None,
            )
        seen.add(box)


def _named(box: Box) -> str:
    return f"{normalize(box.label)!r} at {', '.join(f'{value:.4g}' for value in box.corners)}"


def _turned(box: Box, orientation: int) -> Box:
    """Does to a box what an EXIF orientation does to the stored pixels."""
    left, top, right, bottom = box.corners
    if orientation >= 5:
        left, top, right, bottom = top, left, bottom, right
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    return box._replace(left=left, top=top, right=right, bottom=bottom)
