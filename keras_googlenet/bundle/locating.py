"""Finds the file or folder that a MODEL argument means."""

from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.ownership import readable
from keras_googlenet.core.workspace import TFLITE_FILE, TRAINED_FILE, list_versions
from keras_googlenet.inference.lite import LiteModel

KINDS = "a bundle folder, a .tflite, .keras or .h5 file, or a SavedModel folder"
KERAS_ENDINGS = (".keras", ".h5", ".hdf5")
SAVED_MODEL_FILE = "saved_model.pb"


def locate_model(model: PathLike) -> Path:
    """Returns a `.tflite`, a Keras file or a SavedModel folder."""
    path = Path(model)
    if not path.exists():
        raise UsageError(f"No model at {path}. Expected {KINDS}.")
    if path.is_file():
        if not is_model(str(path)):
            raise UsageError(f"{path} is not a model. Expected {KINDS}.")
        return path
    versions = list_versions(readable(path))
    for folder in (path, *map(versions.__getitem__, sorted(versions, reverse=True))):
        if (folder / SAVED_MODEL_FILE).exists():
            return folder
        for name in (TFLITE_FILE, TRAINED_FILE):
            if (folder / name).exists():
                return folder / name
    raise UsageError(f"{path} holds no model. Expected {KINDS}.")


def locate_tflite(model: PathLike) -> Path:
    """Returns a sound `.tflite`. Our SavedModels have one inside."""
    path = locate_model(model)
    path = path / TFLITE_FILE if path.is_dir() else path
    if path.suffix.lower() != ".tflite" or not path.exists():
        raise UsageError(f"This needs a .tflite, and {model} has none. Make one with `export`.")
    LiteModel(path, UNNAMED)
    return path


def stored_megabytes(path: Path) -> float:
    """Returns the size of a model's file, or of a SavedModel without what we add to it."""
    parts = [path] if path.is_file() else [path / SAVED_MODEL_FILE, *path.glob("variables/*")]
    return sum(part.stat().st_size for part in parts) / 1e6


def is_model(name: str) -> bool:
    """Tells a MODEL argument from an IMAGE argument."""
    path = Path(name)
    marks = (TFLITE_FILE, TRAINED_FILE, SAVED_MODEL_FILE)
    found = path.is_dir() and any((path / mark).exists() for mark in marks)
    return found or "://" in name or path.suffix.lower() in (".tflite", *KERAS_ENDINGS)
