"""The names in an output folder, and the version of its format."""

import contextlib
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

from keras_googlenet.core.errors import UsageError

FORMAT_VERSION = 2

TRAINED_FILE = "trained.keras"
KERAS_FILE = "model.keras"
TFLITE_FILE = "model.tflite"
REPORT_FILE = "report.json"
PAGE_FILE = "report.html"
BUNDLE_FILES = (TRAINED_FILE, KERAS_FILE, TFLITE_FILE, REPORT_FILE)
SERVING_FOLDER = "serving"
SAMPLES_FOLDER = "samples"
TRAINING_FOLDER = "training"
PARTS_FOLDER = "rcnn-parts"
SETTINGS_FILE = "settings.json"


def list_versions(base: Path) -> dict[int, Path]:
    """Returns the numbered folders in `base`, which is how TF Serving finds a model's versions."""
    found = (path for path in base.glob("*") if path.name.isascii() and path.name.isdecimal())
    return {int(path.name): path for path in found if path.is_dir()}


def require_readable(bundle: Path) -> None:
    """Refuses a bundle that a newer release wrote."""
    if (bundle / REPORT_FILE).exists():
        read_versioned(bundle / REPORT_FILE)


def have_same_weights(first: Path, second: Path) -> bool:
    return weights_checksum(first) == weights_checksum(second)


def weights_checksum(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.getinfo("model.weights.h5").CRC
    except zipfile.BadZipFile, KeyError:
        return zlib.crc32(path.read_bytes())


def is_versioned(path: Path) -> bool:
    """Tells whether a file is a report or a training's settings of ours."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        keys = set(json.loads(path.read_bytes()))
        return "format_version" in keys and bool(keys & {"candidates", "augmentation"})
    return False


def read_versioned(path: Path) -> dict[str, Any]:
    return parse_versioned(path.read_bytes(), path)


def parse_versioned(text: bytes, origin: object) -> dict[str, Any]:
    """Reads JSON of ours, and refuses what a newer release or another program wrote."""
    try:
        content: dict[str, Any] = json.loads(text)
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{origin} is damaged, or was not written by keras-googlenet. Move it away."
        ) from error
    if newer:
        raise UsageError(
            f"{origin} has format {content['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-googlenet."
        )
    return content
