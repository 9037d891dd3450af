"""Saves and loads Keras files together with their spec."""

import json
import zipfile
from pathlib import Path

import keras

from keras_googlenet.core.archives import append_spec, read_spec
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike, replacing
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.models import auxiliary, layers  # noqa: F401 - Loading needs their classes.
from keras_googlenet.models.keras2 import load_h5


def attach_spec(model: keras.Model, spec: ModelSpec | None) -> None:
    vars(model)["_spec"] = spec  # Keras would track an attribute that is set the usual way.


def carried_spec(model: keras.Model) -> ModelSpec | None:
    return vars(model).get("_spec")


def save_model(model: keras.Model, path: Path, spec: ModelSpec) -> None:
    """Writes a standard `.keras` archive, with the spec as more members."""
    with replacing(path) as partial:
        model.save(partial)
        append_spec(partial, spec)


def load_model(path: PathLike) -> keras.Model:
    """Loads a `.keras` or `.h5` file in Keras's safe mode, which runs no code from the file.

    Raises:
        UsageError: If the file is damaged, or needs a Lambda or an unregistered layer.
    """
    path = Path(path)
    try:
        if path.suffix.lower() in (".h5", ".hdf5"):
            model, compiled = load_h5(path)
        else:
            compiled = json.loads(zipfile.Path(path, "config.json").read_bytes())
            compiled = compiled.get("compile_config")
            model = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise UsageError(f"{path} is missing, damaged or not a Keras model ({error}).") from error
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"Cannot load {path}: {str(error).partition('Full object config')[0][:300].strip()} A "
            "model with Lambda or custom layers must be exported from Python, with "
            "keras_googlenet.export."
        ) from error
    for layer in model._flatten_layers():  # An `.h5` leaves a nested adapted layer unfinished.
        if hasattr(layer, "finalize_state") and layer.built:
            layer.finalize_state()
    vars(model)["_stored_loss"] = str((compiled or {}).get("loss"))
    attach_spec(model, read_spec(path, path))
    return model
