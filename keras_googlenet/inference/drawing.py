"""Draws labelled boxes on a photo, and saves pictures without replacing any."""

import itertools
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageColor, ImageDraw, ImageFont

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.progress import track
from keras_googlenet.data.inspection import Inspection
from keras_googlenet.data.photos import Photo
from keras_googlenet.images.decoding import decode
from keras_googlenet.images.framing import shrink
from keras_googlenet.inference.boxes import Detection

GOLDEN_ANGLE = 137.5
DRAWN_SIDE = 960


def draw_boxes(
    photo: Image.Image, found: Iterable[Detection], labels: Sequence[str] = ()
) -> Image.Image:
    """Returns a copy with each box and its label. A score of 1 is a label, and is not written."""
    picture = Image.frombytes("RGB", photo.size, photo.tobytes())  # Leaves EXIF behind.
    pen, line = ImageDraw.Draw(picture), max(2, max(photo.size) // 400)
    font = ImageFont.load_default(6 * line)
    for each in reversed([*found]):
        known = each.label in labels
        number = labels.index(each.label) if known else zlib.crc32(each.label.encode())
        colour = ImageColor.getrgb(f"hsl({number * GOLDEN_ANGLE % 360:.0f}, 90%, 60%)")
        text = each.label + f" {each.score:.0%}" * (each.score < 1)
        corner = each.box[0] + line, max(each.box[1] - 7 * line, 0)
        pen.rectangle(each.box, outline=colour, width=line)
        left, _, right, _ = pen.textbbox(corner, text, font)
        pen.rectangle((left - line, corner[1], right + line, corner[1] + 7 * line), colour)
        pen.text(corner, text, "black", font)
    return picture


def draw_labels(data: Inspection, folder: Path) -> None:
    """Saves each labelled photo with its boxes, as training will see them, under its split."""
    data.require_boxes("--draw")
    if data.root and folder.resolve().is_relative_to(data.root.resolve()):
        raise UsageError(f"Pictures in {folder} would be taken for data. Choose another --draw.")

    def draw(photo: Photo) -> Image.Image:
        image = shrink(decode(photo.source, DRAWN_SIDE), DRAWN_SIDE)
        width, height = image.size
        found = (
            Detection(
                label + " (ignored)" * ignored, 1, (a * width, b * height, c * width, d * height)
            )
            for label, a, b, c, d, ignored, _ in photo.boxes or ()
        )
        return draw_boxes(image, found, data.labels)

    for split, every in data.splits.items():
        photos = [photo for photo in every if photo.labels is not None]
        pictures = track(map_in_order(draw, photos), "Drawing", len(photos))
        for photo, picture in zip(photos, pictures, strict=True):
            save_new(picture, folder / split, f"{Path(photo.name).stem[:100]}-boxes", ".jpg")


def save_new(picture: Image.Image, folder: Path, stem: str, ending: str) -> Path:
    """Saves under the first name that is free."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Give a folder for the pictures.")
    folder.mkdir(parents=True, exist_ok=True)
    names = (f"{stem}{n if n > 1 else ''}{ending}" for n in itertools.count(1))
    path = next(folder / name for name in names if not (folder / name).exists())
    picture.save(path, quality=90)
    return path
