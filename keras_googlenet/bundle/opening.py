"""Opens a MODEL argument of any kind. TensorFlow is imported only for the kinds that need it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from keras_googlenet.core.cost import Cost
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import UNNAMED, LabelSource
from keras_googlenet.core.progress import logger
from keras_googlenet.core.workspace import (
    KERAS_FILE,
    TFLITE_FILE,
    TRAINED_FILE,
    list_versions,
    require_readable,
)
from keras_googlenet.data.inspection import PRECEDENCE
from keras_googlenet.data.sources import PathLike, list_photos
from keras_googlenet.inference.classifier import Classifier
from keras_googlenet.inference.crops import MultiCrop
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.prediction import Ensemble, Predictor
from keras_googlenet.serving.endpoint import TIMEOUT_S
from keras_googlenet.tasks.classification.evaluation import Evaluation, evaluate_photos

KINDS = "a bundle folder, a .tflite or .keras file, or a SavedModel folder"

Models = PathLike | Predictor | Sequence[PathLike | Predictor]


def locate_model(model: PathLike) -> Path:
    """Returns the `.tflite`, `.keras` file or SavedModel folder that a MODEL argument means."""
    path = Path(model)
    if not path.exists():
        raise UsageError(f"No model at {path}. Expected {KINDS}.")
    if path.is_file():
        if path.suffix.lower() not in (".tflite", ".keras"):
            raise UsageError(f"{path} is not a model. Expected {KINDS}.")
        return path
    require_readable(path)
    versions = list_versions(path)
    for folder in (path, *map(versions.__getitem__, sorted(versions, reverse=True))):
        if (folder / "saved_model.pb").exists():
            return folder
        for name in (TFLITE_FILE, TRAINED_FILE):
            if (folder / name).exists():
                return folder / name
    raise UsageError(f"{path} holds no model. Expected {KINDS}.")


def locate_tflite(model: PathLike) -> Path:
    """Returns the sound `.tflite` that a MODEL argument means. Our SavedModels have one inside."""
    path = locate_model(model)
    path = path / TFLITE_FILE if path.is_dir() else path
    if path.suffix.lower() != ".tflite" or not path.exists():
        raise UsageError(f"This needs a .tflite, and {model} has none. Make one with `export`.")
    Classifier(path, UNNAMED)
    return path


def open_model(
    model: PathLike,
    labels: LabelSource | None = None,
    threads: int = 1,
    *,
    timeout: float = TIMEOUT_S,
) -> Predictor:
    """Opens a bundle folder, `.tflite`, `.keras` file, SavedModel or server for prediction.

    Args:
        model: Its path or URL. A bundle's `.tflite` is used.
        labels: The class names, or a file of them, for a model that carries none.
        threads: The threads for one inference of a `.tflite`.
        timeout: The seconds to wait for a server.

    Raises:
        UsageError: If it is missing, damaged, of another kind or has no labels.
    """
    if isinstance(model, str) and "://" in model:
        from keras_googlenet.serving.remote import RemotePredictor

        return RemotePredictor(model, labels, timeout)
    path = locate_model(model)
    if path.suffix.lower() == ".tflite":
        return Classifier(path, labels, threads)
    from keras_googlenet.conversion import predictors

    if path.is_dir():
        return predictors.SavedModelPredictor(path, labels)
    return predictors.KerasPredictor(predictors.load_model(path), labels, path)


def is_model(name: str) -> bool:
    """Tells a MODEL argument from an IMAGE argument."""
    path = Path(name)
    marks = (TFLITE_FILE, TRAINED_FILE, "saved_model.pb")
    found = path.is_dir() and any((path / mark).exists() for mark in marks)
    return found or "://" in name or path.suffix.lower() in (".tflite", ".keras")


def open_ensemble(
    models: Models,
    labels: LabelSource | None = None,
    crops: int = 1,
    dense: bool = False,
    scales: Sequence[int] | None = None,
    timeout: float = TIMEOUT_S,
) -> Predictor:
    """Opens one model or several as one predictor. The arguments are those of `evaluate`."""
    if scales and crops == 1 and not dense:
        raise UsageError("--scales needs --crops or --dense.")
    members: list[Predictor] = []
    for model in [models] if isinstance(models, (str, os.PathLike, Predictor)) else models:
        if dense and not isinstance(model, Predictor) and Path(model, KERAS_FILE).exists():
            require_readable(Path(model))
            model = Path(model, KERAS_FILE)
        if not isinstance(model, Predictor):
            model = open_model(model, labels, timeout=timeout)
        if dense:
            members.append(_densely(model, scales))
        if crops != 1 or not dense:
            members.append(model if crops == 1 else MultiCrop(model, crops, scales))
    return members[0] if len(members) == 1 else Ensemble(members)


def _densely(model: Predictor, scales: Sequence[int] | None) -> Predictor:
    from keras_googlenet.compression.edits.dense import DenseEvaluation
    from keras_googlenet.conversion.predictors import KerasPredictor

    if not isinstance(model, KerasPredictor):
        raise UsageError("--dense needs a bundle or a .keras file: the others have one input size.")
    return DenseEvaluation(model.model, model.labels, scales)


def summarize(model: PathLike) -> Cost:
    """Counts the cost of a model on disk, or of a named network as its paper has it."""
    if isinstance(model, str) and re.fullmatch(r"[\w+-]+", model) and not Path(model).exists():
        from keras_googlenet.models import catalog, cost

        return cost.count_cost(catalog.find_network(model).build(weights=None))
    if (path := locate_model(model)).suffix.lower() != ".keras":
        return read_contents(locate_tflite(model).read_bytes()).cost
    from keras_googlenet.models import cost, storage

    return cost.count_cost(storage.load_model(path))


def evaluate(
    models: Models,
    data: PathLike,
    *,
    split: str | None = None,
    labels: LabelSource | None = None,
    data_dir: PathLike | None = None,
    crops: int = 1,
    dense: bool = False,
    scales: Sequence[int] | None = None,
    timeout: float = TIMEOUT_S,
) -> Evaluation:
    """Scores a model, or the ensemble of several, on labelled photos.

    Args:
        models: Anything that `open_model` opens or returns, or a list of those.
        data: A folder or `"tfds:NAME"`. Its classes may be any subset of the model's.
        split: `test`, `validation` or `train`. The default is the first of these that exists.
        labels: The class names, or a file of them, for models that carry none.
        data_dir: Where TFDS keeps its sets.
        crops: 1, 10, 144 or 150. See `MultiCrop`.
        dense: Uses `DenseEvaluation`, averaged with the crops if there are several.
        scales: The short sides for `crops` and `dense`, in pixels.
        timeout: The seconds to wait for a server.
    """
    model = open_ensemble(models, labels, crops, dense, scales, timeout)
    splits = list_photos(data, data_dir).splits
    labelled = [name for name in PRECEDENCE if any(photo.labels for photo in splits.get(name, ()))]
    split = split or next(iter(labelled or splits))
    if split not in splits:
        raise UsageError(f"{data} has no {split} split. It has: {', '.join(splits)}.")
    if len(splits) > 1:
        logger.info("Scoring the %s split", split)
    return evaluate_photos(model, splits[split])
