"""Saves and loads `.keras` files together with their class names."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import replacing
from keras_googlenet.core.labels import LABELS_FILE, Labels, format_labels, parse_labels
from keras_googlenet.models import auxiliary, layers  # noqa: F401 - Loading needs their classes.


def attach_labels(model: keras.Model, labels: Sequence[str] | None) -> None:
    # Keras would wrap a tuple that is set the usual way.
    vars(model)["_class_labels"] = tuple(labels) if labels else None


def model_labels(model: keras.Model) -> Labels | None:
    return vars(model).get("_class_labels")


def save_model(model: keras.Model, path: Path, labels: Sequence[str]) -> None:
    """Writes a standard `.keras` archive, with the labels as one more member."""
    with replacing(path) as partial:
        model.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(LABELS_FILE, format_labels(labels))


def load_model(path: str | os.PathLike[str]) -> keras.Model:
    """Loads a `.keras` file in Keras's safe mode, which runs no code from the file.

    Raises:
        UsageError: If the file is damaged, or needs a Lambda or an unregistered layer.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            named = LABELS_FILE in archive.namelist()
            labels = parse_labels(archive.read(LABELS_FILE), path) if named else None
        model = keras.saving.load_model(Path(path).absolute(), compile=False, safe_mode=True)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise UsageError(f"{path} is missing, damaged or not a .keras file ({error}).") from error
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"Cannot load {path}: {str(error).partition('Full object config')[0][:300].strip()} A "
            "model with Lambda or custom layers must be exported from Python, with "
            "keras_googlenet.export."
        ) from error
    attach_labels(model, labels)
    return model
