"""The main job on scikit-learn's handwritten digits, which need no download."""

from pathlib import Path

import numpy as np
from PIL import Image

from keras_googlenet.bundle.job import run
from keras_googlenet.core import ownership
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike, replacing
from keras_googlenet.report.records import Report
from keras_googlenet.training.options import TrainOptions

# A mirrored digit is not the same digit.
TRAINING = TrainOptions(weights=None, epochs=10, image_size=64, width=0.25, mirror=False)
DIGIT_FILES = "t*/[0-9]/[0-9][0-9][0-9][0-9].png"


def run_demo(out: PathLike) -> tuple[Report, Path]:
    """Writes the digits to `out/digits` and runs on them. Returns the report and that folder."""
    with ownership.claim(out, ownership.TRAINS + ownership.EXPORTS) as claim:
        photos = claim.folder / "digits"
        if any(path.is_file() and not path.match(DIGIT_FILES) for path in photos.rglob("[!.]*")):
            raise UsageError(
                f"{photos} holds files that the demo did not write. Choose another --out."
            )
        write_digits(photos)
    return run(photos, out, TRAINING), photos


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
