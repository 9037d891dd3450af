"""Opens a MODEL argument of any kind. TensorFlow is imported only for the kinds that need it."""

import contextlib
import dataclasses
import filecmp
import os
from collections.abc import Sequence
from pathlib import Path

from keras_googlenet.bundle.locating import locate_model
from keras_googlenet.core.archives import SEEN_FILE, read_spec
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.labels import UNNAMED, LabelSource
from keras_googlenet.core.ownership import readable
from keras_googlenet.core.pixels import RAW, PixelRange
from keras_googlenet.core.spec import Hints
from keras_googlenet.core.workspace import KERAS_FILE, PARTS_FOLDER, SERVING_FOLDER, TFLITE_FILE
from keras_googlenet.inference.crops import MultiCrop
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.inference.prediction import Ensemble, Predictor
from keras_googlenet.regions.detector import RegionDetector, open_tflite
from keras_googlenet.serving.endpoint import TIMEOUT_S

type Model = PathLike | Predictor
type Models = Model | Sequence[Model]


@dataclasses.dataclass(frozen=True)
class OpenOptions(Hints):
    """The keyword arguments of `evaluate` and `compare`.

    Attributes:
        labels: The class names, or a file of them, for a model that carries none.
        framing: `whole` or `centre`, in place of the model's own.
        pixel_range: What a model from elsewhere takes, such as `(-1, 1)`.
        crops: 1, 10, 144 or 150. See `MultiCrop`.
        dense: Uses `DenseEvaluation`, averaged with the crops if there are several.
        scales: The short sides for `crops` and `dense`, in pixels.
        timeout: The seconds to wait for a server.
    """

    crops: int = 1
    dense: bool = False
    scales: Sequence[int] | None = None
    timeout: float = TIMEOUT_S


def open_model(
    model: PathLike,
    labels: LabelSource | None = None,
    threads: int = 1,
    *,
    framing: str | None = None,
    pixel_range: PixelRange | None = None,
    timeout: float = TIMEOUT_S,
) -> Predictor:
    """Opens a bundle folder, `.tflite`, Keras file, SavedModel or server for prediction.

    A bundle's `.tflite` is used, on `threads` threads. The rest are as in `OpenOptions`.

    Raises:
        UsageError: If it is missing, damaged, of another kind or has no labels.
    """
    hints = Hints(labels, framing, pixel_range)
    if isinstance(model, str) and "://" in model:
        from keras_googlenet.serving.remote import RemotePredictor

        if framing or pixel_range:
            raise UsageError(
                "A server prepares photos itself. Leave out --framing and --pixel-range."
            )
        return RemotePredictor(model, labels, timeout)
    path = locate_model(model)
    if path.suffix.lower() == ".tflite":
        # Work that needs no names, such as timing, takes the network itself.
        kind = LiteModel if labels is UNNAMED else open_tflite
        return _with_history(
            kind(path, labels, threads, framing=framing, pixel_range=pixel_range), path
        )
    from keras_googlenet.conversion.predictors import KerasPredictor, SavedModelPredictor
    from keras_googlenet.graph.adapting import describe
    from keras_googlenet.models.storage import load_model

    if path.is_dir():
        return _with_history(SavedModelPredictor(path, hints), path / TFLITE_FILE)
    loaded = load_model(path)
    return KerasPredictor(loaded, describe(loaded, hints, path))


def open_ensemble(models: Models, options: OpenOptions) -> Predictor:
    """Opens one model or several as one predictor."""
    if options.scales and options.crops == 1 and not options.dense:
        raise UsageError("--scales needs --crops or --dense.")
    given = [models] if isinstance(models, (str, os.PathLike, Predictor)) else models
    members = [open_among(model, options, len(given)) for model in given]
    return members[0] if len(members) == 1 else members[0].joined(Ensemble(members), members)


def open_among(model: Model, options: OpenOptions, count: int) -> Predictor:
    """Opens one of `count` models. Among several, labels and a range are for those without any."""
    if isinstance(model, Predictor):
        return _with_views(model, options)
    if count > 1 and ("://" in str(model) or _carries_spec(locate_model(model))):
        options = dataclasses.replace(options, labels=None, pixel_range=None)
    if options.dense and Path(model, KERAS_FILE).exists():
        model = readable(Path(model)) / KERAS_FILE
    opened = open_model(
        model,
        options.labels,
        framing=options.framing,
        pixel_range=options.pixel_range,
        timeout=options.timeout,
    )
    return _with_views(opened, options)


def _carries_spec(path: Path) -> bool:
    return read_spec(path / TFLITE_FILE if path.is_dir() else path, path) is not None


def _with_views(model: Predictor, options: OpenOptions) -> Predictor:
    cropped = model if options.crops == 1 else MultiCrop(model, options.crops, options.scales)
    if not options.dense:
        return cropped
    from keras_googlenet.compression.edits.dense import DenseEvaluation
    from keras_googlenet.conversion.predictors import KerasPredictor
    from keras_googlenet.models.storage import attach_spec

    if not isinstance(model, KerasPredictor):
        raise UsageError("--dense needs a bundle or a .keras file: the others have one input size.")
    attach_spec(model.model, model.spec.replace(pixel_range=RAW))
    dense = DenseEvaluation(model.model, scales=options.scales)
    if cropped is model:
        return dense
    both = Ensemble([dense, cropped])
    both.model_count = 1
    return both


def _with_history(model: Predictor, tflite: Path) -> Predictor:
    """Adds the training photos' digests, which a bundle holds for its latest export alone."""
    folder = tflite.parent
    bundle = folder.parent.parent if folder.parent.name == SERVING_FOLDER else folder
    with contextlib.suppress(FileNotFoundError):
        latest = filecmp.cmp(tflite, bundle / TFLITE_FILE, shallow=False)
        if latest and isinstance(model, RegionDetector):
            model.spec = model.spec.replace(seen=(bundle / PARTS_FOLDER / SEEN_FILE).read_bytes())
        elif latest and (exported := read_spec(bundle / KERAS_FILE, bundle)):
            model.spec = model.spec.replace(seen=exported.seen)
    return model
