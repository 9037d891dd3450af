"""The main job on scikit-learn's handwritten digits or on drawn shapes, which need no download."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from keras_googlenet.bundle.job import run
from keras_googlenet.core import ownership
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike, replacing
from keras_googlenet.core.labels import format_labels
from keras_googlenet.images.shapes import SHAPES, draw_scene
from keras_googlenet.report.records import Report
from keras_googlenet.training.options import TrainOptions

# A mirrored digit is not the same digit.
TRAINING = TrainOptions(weights=None, epochs=10, image_size=64, width=0.25, mirror=False)
DETECTOR = TrainOptions(weights=None, epochs=10, image_size=96, width=0.25)
OWN_FILES = {
    "digits": r"(train|test)/\d/\d{4}\.png",
    "shapes": r"(train|test)/\d{4}\.(png|txt)|classes\.txt",
}


def run_demo(out: PathLike, boxes: bool = False) -> tuple[Report, Path]:
    """Writes the pictures into `out` and runs on them. Returns the report and a test picture."""
    name, write, training = (
        ("shapes", write_shapes, DETECTOR) if boxes else ("digits", write_digits, TRAINING)
    )
    with ownership.claim(out, ownership.TRAINS + ownership.EXPORTS) as claim:
        photos = claim.folder / name
        files = (path.relative_to(photos) for path in photos.rglob("[!.]*") if path.is_file())
        if not all(re.fullmatch(OWN_FILES[name], path.as_posix()) for path in files):
            raise UsageError(
                f"{photos} holds files that the demo did not write. Choose another --out."
            )
        write(photos)
    return run(photos, out, training), max((photos / "test").rglob("[!.]*.png"))


def write_shapes(folder: Path, count: int = 500) -> None:
    """Writes generated pictures with YOLO's labels, every fifth under `test`."""
    for index in range(count):
        path = folder / ("train" if index % 5 else "test") / f"{index:04}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            image, shapes = draw_scene(index)
            boxes = np.array([corners for _, *corners in shapes]) / (image.size * 2)
            centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
            numbers = [SHAPES.index(shape[0]) for shape in shapes]
            np.savetxt(path.with_suffix(".txt"), np.column_stack([numbers, centres, sides]), "%.4g")
            with replacing(path) as partial:
                image.save(partial)
    (folder / "classes.txt").write_bytes(format_labels(SHAPES))


def write_digits(folder: Path) -> None:
    """Writes Alpaydin and Kaynak's optical digits as class folders, every fifth under `test`."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for index, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / ("train" if index % 5 else "test") / str(digit) / f"{index:04}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            image = Image.fromarray((255 - np.pad(ink, 1) * 255 / 16).astype(np.uint8))
            with replacing(path) as partial:
                image.resize((80, 80), Image.Resampling.BICUBIC).save(partial)
