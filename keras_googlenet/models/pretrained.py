"""Finds BVLC's ImageNet weights and ports them by layer name."""

import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path

import keras
import numpy as np

from keras_googlenet.errors import UsageError
from keras_googlenet.models.auxiliary import MAIN
from keras_googlenet.models.storage import attach_labels, load_model, model_labels
from keras_googlenet.runtime.labels import imagenet_labels

REPOSITORY = "onnxmodelzoo/googlenet-12"
FILE_NAME = "googlenet-12.onnx"
SECOND_SOURCE = (
    "https://github.com/onnx/models/raw/4f43949841cb55a0b98dc8fcd045431ccafd9f96/validated/"
    "vision/classification/inception_and_googlenet/googlenet/model/googlenet-12.onnx"
)
SHA256 = "c99c507058eaf41de8723408fdda7db8325cb57f0a89f2ee07a716d6e963e14e"
STEM_NAMES = {"conv1": "conv1/7x7_s2", "conv2_reduce": "conv2/3x3_reduce", "conv2": "conv2/3x3"}


def is_caffe(weights: str | os.PathLike[str]) -> bool:
    """Tells whether `weights` names BVLC's weights and not a Keras file."""
    return weights == "imagenet" or Path(weights).suffix.lower() == ".onnx"


def download() -> Path:
    """Returns the ONNX Model Zoo's file from the local cache, downloading it if need be.

    Raises:
        UsageError: If neither source gives a file with the published hash.
    """
    import huggingface_hub

    sources = {
        "Hugging Face": lambda: huggingface_hub.hf_hub_download(REPOSITORY, FILE_NAME),
        "GitHub": lambda: keras.utils.get_file(FILE_NAME, SECOND_SOURCE, file_hash=SHA256),
    }
    failures = []
    for source, fetch in sources.items():
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Keras prints its progress bar.
                path = Path(fetch())
        except Exception as error:  # keras.utils.get_file raises a bare Exception.
            failures.append(f"{source}: {str(error).strip().partition(chr(10))[0][:100]}")
            continue
        if hashlib.sha256(path.read_bytes()).hexdigest() == SHA256:
            return path
        failures.append(f"{source}: {path} has the wrong hash")
    raise UsageError(
        f"Could not download the ImageNet weights ({'; '.join(failures)}). Get {FILE_NAME} from "
        f"huggingface.co/{REPOSITORY} and pass --weights FILE, or train from scratch with "
        "--weights none."
    )


def locate(weights: str | os.PathLike[str]) -> Path:
    """Returns the file that a `weights` argument means."""
    path = download() if weights == "imagenet" else Path(weights)
    if not path.is_file():
        raise UsageError(f"No weights file at {path}. Pass imagenet, none or a file.")
    return path


def is_pretrained(layer: keras.Layer) -> bool:
    return bool(vars(layer).get("_pretrained"))


def load_weights(model: keras.Model, weights: str | os.PathLike[str]) -> None:
    """Loads `"imagenet"`, BVLC's `.onnx` file or a Keras file into a GoogLeNet."""
    path = locate(weights)
    if is_caffe(path):
        _port(model, path)
    elif path.suffix == ".keras":
        _copy(model, load_model(path), path)
    else:
        try:
            model.load_weights(path)
        except (ValueError, OSError, KeyError) as error:
            raise _mismatch(path) from error
    for layer in model.layers:
        vars(layer)["_pretrained"] = _is_backbone(layer)


def _is_backbone(layer: keras.Layer) -> bool:
    return bool(layer.weights) and layer.name.startswith(("conv", "inception"))


def _mismatch(path: Path) -> UsageError:
    return UsageError(
        f"{path} does not hold weights for this network. It must be BVLC's .onnx file, a "
        "trained.keras with the same stem, normalization and width, or a .weights.h5 of exactly "
        "this model."
    )


def _copy(model: keras.Model, source: keras.Model, path: Path) -> None:
    """Copies layers by name. A head is left as it is if the source has none of its shape."""
    stored = {layer.name: layer.get_weights() for layer in source.layers}
    for layer in model.layers:
        if [w.shape for w in stored.get(layer.name, ())] == [tuple(w.shape) for w in layer.weights]:
            layer.set_weights(stored.get(layer.name, ()))
            if layer.name == MAIN:
                attach_labels(model, model_labels(source))
        elif _is_backbone(layer):
            raise _mismatch(path)


def _port(model: keras.Model, path: Path) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    # Only the tensors are read: the zoo's graph rounds its pooling differently from Caffe.
    try:
        stored = onnx.load(path, format="protobuf", load_external_data=False).graph.initializer
        tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}
        for layer in model.layers:
            if layer.name == MAIN and layer.units == 1000:
                kernel = tensors["loss3/classifier_w_0"].reshape(1000, 1024).T
                layer.set_weights([kernel, tensors["loss3/classifier_b_0"].ravel()])
                attach_labels(model, imagenet_labels())
            elif _is_backbone(layer):
                name = STEM_NAMES.get(layer.name) or re.sub(r"(_\d[a-e])_", r"\1/", layer.name)
                kernel = np.transpose(tensors[f"{name}_w_0"], (2, 3, 1, 0))
                if layer.name == "conv1":
                    kernel = kernel[:, :, ::-1]  # Caffe reads BGR.
                layer.set_weights([kernel, tensors[f"{name}_b_0"]])
    except (DecodeError, KeyError, ValueError) as error:
        raise UsageError(
            f"{path} is not BVLC's GoogLeNet in ONNX form, or is damaged ({error}). "
            f"Download {FILE_NAME} from huggingface.co/{REPOSITORY}."
        ) from error
