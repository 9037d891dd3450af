"""Downloads weights, and loads them into a network by layer name."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

import keras
import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike, file_digest
from keras_googlenet.core.labels import Labels, imagenet_labels
from keras_googlenet.core.ownership import readable
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import CENTRE, ModelSpec
from keras_googlenet.core.workspace import TRAINED_FILE
from keras_googlenet.models.auxiliary import MAIN, heads
from keras_googlenet.models.storage import attach_spec, carried_spec, load_model

Layers = dict[str, list[np.ndarray]]

BACKBONE = ("conv", "inception")
HEAD = ("fc6", "fc7", MAIN)


def unpublished() -> NoReturn:
    raise UsageError(
        "This network has no ImageNet weights. Train it from scratch with --weights none, or pass "
        "--weights FILE."
    )


def fetch(sources: Mapping[str, Callable[[], str]], sha256: str | None, page: str) -> Path:
    """Returns the file from the first source, or its cache, that has it with the right hash."""
    failures = []
    for source, download in sources.items():
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Keras prints its progress bar.
                path = Path(download())
        except Exception as error:  # keras.utils.get_file raises a bare Exception.
            failures.append(f"{source}: {str(error).strip().partition(chr(10))[0][:100]}")
            continue
        if sha256 is None or file_digest(path) == sha256:
            return path
        failures.append(f"{source}: {path} has the wrong hash")
    raise UsageError(
        f"Could not download the ImageNet weights ({'; '.join(failures)}). Get them from {page} "
        "and pass --weights FILE, or train from scratch with --weights none."
    )


def in_bundle(weights: PathLike) -> Path:
    """Returns the trained model of a bundle folder, or else the path as it is."""
    path = Path(weights)
    return readable(path) / TRAINED_FILE if path.is_dir() else path


def locate(weights: PathLike, download: Callable[[], Path]) -> Path:
    """Returns the file that a `weights` argument means."""
    path = download() if weights == "imagenet" else in_bundle(weights)
    if not path.is_file():
        raise UsageError(f"No weights file at {path}. Pass imagenet, none, a file or a bundle.")
    return path


def start_heads(model: keras.Model, labels: Labels, biases: np.ndarray, start: Path | None) -> None:
    """Gives each classifier its first biases, and what an earlier model knew of a class by name."""
    earlier = load_model(start) if start and start.suffix == ".keras" else None
    spec = carried_spec(earlier) if earlier else None
    known = {label: index for index, label in enumerate(spec.labels if spec else ())}
    pairs = [(index, known[label]) for index, label in enumerate(labels) if label in known]
    stored = {layer.name: layer.get_weights() for layer in earlier.layers} if earlier else {}
    for head in heads(model):
        kernel, bias = head.get_weights()
        if spec:  # Whatever was copied by position belongs to other classes.
            kernel = np.array(head.kernel_initializer(kernel.shape))
            bias = np.array(head.bias_initializer(bias.shape))
        bias = bias + biases
        if (old := stored.get(head.name)) and old[0].shape[:-1] == kernel.shape[:-1]:
            for new, was in pairs:
                kernel[..., new], bias[new] = old[0][..., was], old[1][was]
        head.set_weights([kernel, bias])


def is_backbone(layer: keras.Layer) -> bool:
    return bool(layer.weights) and layer.name.startswith(BACKBONE)


def is_pretrained(layer: keras.Layer) -> bool:
    return bool(vars(layer).get("_pretrained"))


def load_weights(
    model: keras.Model,
    weights: PathLike,
    download: Callable[[], Path] = unpublished,
    read: Callable[[keras.Model, Path], Layers] | None = None,
    warm_start: Callable[[keras.Model, Layers], Layers | None] | None = None,
) -> None:
    """Loads all of the convolutions, and as much of the head as fits.

    Args:
        model: The network.
        weights: `"imagenet"`, a `.keras` or `.weights.h5` file, or a file that `read` takes.
        download: Returns the file that `"imagenet"` means.
        read: Reads another framework's file.
        warm_start: Picks the layers to take from a shallower network, if the file holds one.
    """
    path, spec = locate(weights, download), None
    try:
        if path.suffix == ".keras":
            source = load_model(path)
            stored = {layer.name: layer.get_weights() for layer in source.layers if layer.weights}
            spec = carried_spec(source)
        elif read and path.suffix != ".h5":
            stored = read(model, path)
            spec = (
                ModelSpec(imagenet_labels(), framing=CENTRE)
                if len(stored[MAIN][1]) == 1000
                else None
            )
        else:
            model.load_weights(path)
            stored = {layer.name: layer.get_weights() for layer in model.layers if layer.weights}
    except UsageError:
        raise
    except (ValueError, OSError, KeyError) as error:
        raise _mismatch(path) from error
    some = warm_start(model, stored) if warm_start else None
    loaded = _assign(model, some or stored, spec)
    expected = set(some or [*stored, *(layer.name for layer in model.layers if layer.weights)])
    if any(name.startswith(BACKBONE) for name in expected - loaded):
        raise _mismatch(path)
    if HEAD[0] in stored.keys() - loaded:
        logger.warning(
            "The dense layers in %s were trained for another input size, so they start afresh.",
            path.name,
        )
    for layer in model.layers:  # After a warm start every layer must learn, so none is marked.
        vars(layer)["_pretrained"] = not some and layer.name in loaded - {MAIN}


def _assign(model: keras.Model, stored: Layers, spec: ModelSpec | None) -> set[str]:
    """Copies each layer that has the same shapes. A head stops at its first that has not."""
    loaded: set[str] = set()
    head_fits = True
    for layer in (layer for layer in model.layers if layer.weights):
        arrays = stored.get(layer.name, [])
        fits = [array.shape for array in arrays] == [tuple(w.shape) for w in layer.weights]
        if layer.name in HEAD:
            fits = head_fits = head_fits and fits
        if fits:
            layer.set_weights(arrays)
            loaded.add(layer.name)
    if MAIN in loaded:
        attach_spec(model, spec)
    return loaded


def _mismatch(path: Path) -> UsageError:
    return UsageError(
        f"{path} does not hold weights for this network. It must be the network's published file, "
        "a trained.keras with the same --model and --width, or a .weights.h5 of exactly this model."
    )
