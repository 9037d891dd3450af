"""The names in an output folder, and the lock that keeps two runs out of one."""

import contextlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import replacing

FORMAT_VERSION = 1

TRAINED_FILE = "trained.keras"
KERAS_FILE = "model.keras"
TFLITE_FILE = "model.tflite"
REPORT_FILE = "report.json"
PAGE_FILE = "report.html"
BUNDLE_FILES = (TRAINED_FILE, KERAS_FILE, TFLITE_FILE, REPORT_FILE)
SERVING_FOLDER = "serving"
SAMPLES_FOLDER = "samples"
TRAINING_FOLDER = "training"


def list_versions(base: Path) -> dict[int, Path]:
    """Returns the numbered folders in `base`, which is how TF Serving finds a model's versions."""
    found = (path for path in base.glob("*") if path.name.isascii() and path.name.isdecimal())
    return {int(path.name): path for path in found if path.is_dir()}


def require_readable(bundle: Path) -> None:
    """Refuses a bundle that a newer release wrote."""
    if (bundle / REPORT_FILE).exists():
        read_versioned(bundle / REPORT_FILE)


def require_apart(out: str | os.PathLike[str], data: str | os.PathLike[str]) -> None:
    """Refuses an output folder inside the data, where it would also turn into a class."""
    if Path(out).resolve().is_relative_to(Path(data).resolve()):
        raise UsageError(
            f"--out {out} is inside the data folder {data}. Choose a folder outside it."
        )


@contextlib.contextmanager
def locked(out: str | os.PathLike[str]) -> Iterator[Path]:
    """Creates the folder and holds it for this process. The system frees it if the process dies."""
    import filelock

    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder.resolve() / ".lock", blocking=False, is_singleton=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise UsageError(
            f"Another run is using {folder}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise UsageError(
            f"Cannot write to --out {folder}: {error.strerror}. Choose a folder that you can "
            "write to."
        ) from error
    try:
        yield folder
    finally:
        lock.release()


def install_trained(source: Path, folder: Path) -> None:
    """Copies a model to `trained.keras`. An earlier one with other weights is kept beside it."""
    target = folder / TRAINED_FILE
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
        if target.exists() and not have_same_weights(source, target):
            target.replace(target.with_stem(f"{target.stem}-{_weights_checksum(target):08x}"))


def have_same_weights(first: Path, second: Path) -> bool:
    return _weights_checksum(first) == _weights_checksum(second)


def _weights_checksum(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.getinfo("model.weights.h5").CRC
    except zipfile.BadZipFile, KeyError:
        return zlib.crc32(path.read_bytes())


def read_versioned(path: Path) -> dict[str, Any]:
    """Reads a JSON file of ours, and refuses one that a newer release or another program wrote."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged, or was not written by keras-googlenet. Move it away."
        ) from error
    if newer:
        raise UsageError(
            f"{path} has format {content['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-googlenet."
        )
    return content
