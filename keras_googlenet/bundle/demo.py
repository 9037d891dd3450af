"""The main job on scikit-learn's handwritten digits, which need no download."""

from pathlib import Path

import numpy as np
from PIL import Image

from keras_googlenet.bundle.job import run
from keras_googlenet.core import workspace
from keras_googlenet.core.files import replacing
from keras_googlenet.data.sources import PathLike
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.report.records import Report
from keras_googlenet.training.recipes import Recipe

IMAGE_SIZE = 64
WIDTH = 0.25
# A mirrored or tightly cropped digit is not the same digit.
RECIPE = Recipe(epochs=10, augmentation=Augmentation(area=(0.65, 0.9), flip=False))


def run_demo(out: PathLike) -> tuple[Report, Path]:
    """Writes the digits to `out/digits` and runs on them. Returns the report and that folder."""
    with workspace.locked(out) as folder:
        photos = folder / "digits"
        write_digits(photos)
        return run(
            photos, folder, weights=None, recipe=RECIPE, width=WIDTH, image_size=IMAGE_SIZE
        ), photos


def write_digits(folder: Path) -> None:
    """Writes Alpaydin and Kaynak's optical digits as class folders, every fifth under `test`."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for index, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / ("train" if index % 5 else "test") / str(digit) / f"{index:04}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # The margin keeps the centre crop off the strokes.
            image = Image.fromarray((255 - np.pad(ink, 1) * 255 / 16).astype(np.uint8))
            with replacing(path) as partial:
                image.resize((80, 80), Image.Resampling.BICUBIC).save(partial)
