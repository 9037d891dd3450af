"""BVLC's ImageNet weights for GoogLeNet, as the ONNX Model Zoo publishes them."""

import re
from pathlib import Path

import keras

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.models import pretrained
from keras_googlenet.models.auxiliary import MAIN

REPOSITORY = "onnxmodelzoo/googlenet-12"
FILE_NAME = "googlenet-12.onnx"
SECOND_SOURCE = (
    "https://github.com/onnx/models/raw/4f43949841cb55a0b98dc8fcd045431ccafd9f96/validated/"
    "vision/classification/inception_and_googlenet/googlenet/model/googlenet-12.onnx"
)
SHA256 = "c99c507058eaf41de8723408fdda7db8325cb57f0a89f2ee07a716d6e963e14e"
STEM_NAMES = {"conv1": "conv1/7x7_s2", "conv2_reduce": "conv2/3x3_reduce", "conv2": "conv2/3x3"}


def is_caffe(weights: PathLike) -> bool:
    """Tells whether `weights` names BVLC's weights and not a Keras file."""
    return weights == "imagenet" or Path(weights).suffix.lower() == ".onnx"


def download() -> Path:
    import huggingface_hub

    sources = {
        "Hugging Face": lambda: huggingface_hub.hf_hub_download(REPOSITORY, FILE_NAME),
        "GitHub": lambda: keras.utils.get_file(FILE_NAME, SECOND_SOURCE, file_hash=SHA256),
    }
    return pretrained.fetch(sources, SHA256, f"huggingface.co/{REPOSITORY}")


def read(model: keras.Model, path: Path) -> pretrained.Layers:
    import onnx
    from google.protobuf.message import DecodeError

    # Only the tensors are read: the zoo's graph rounds its pooling differently from Caffe.
    try:
        stored = onnx.load(path, format="protobuf", load_external_data=False).graph.initializer
        tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}
        kernel = tensors["loss3/classifier_w_0"].reshape(1000, 1024).T
        found = {MAIN: [kernel, tensors["loss3/classifier_b_0"].ravel()]}
        for layer in filter(pretrained.is_backbone, model.layers):
            name = STEM_NAMES.get(layer.name) or re.sub(r"(_\d[a-e])_", r"\1/", layer.name)
            found[layer.name] = [
                tensors[f"{name}_w_0"].transpose(2, 3, 1, 0),
                tensors[f"{name}_b_0"],
            ]
    except (DecodeError, KeyError, ValueError) as error:
        raise UsageError(
            f"{path} is not BVLC's GoogLeNet in ONNX form, or is damaged ({error}). Download "
            f"{FILE_NAME} from huggingface.co/{REPOSITORY}. For torchvision's weights, pass "
            "--model googlenet-torchvision."
        ) from error
    found["conv1"][0] = found["conv1"][0][:, :, ::-1]  # Caffe reads BGR.
    return found
