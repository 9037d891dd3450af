"""torchvision's GoogLeNet, which departs from the paper's in the ways that are marked below."""

import re
from pathlib import Path

import keras
from keras import KerasTensor

from keras_googlenet.core.files import PathLike
from keras_googlenet.models import googlenet, pretrained, torch_weights
from keras_googlenet.models.blocks import Shape, image_input, normalize

URL = "https://download.pytorch.org/models/googlenet-1378be20.pth"
SHA256 = "1378be20a8e875cf1568b8a71654e704449655e34711a959a38b04fb34905cef"
STEM = {"conv1": "conv1", "conv2_reduce": "conv2", "conv2": "conv3"}
BRANCHES = {
    "1x1": "branch1",
    "3x3_reduce": "branch2.0",
    "3x3": "branch2.1",
    "5x5_reduce": "branch3.0",
    "5x5": "branch3.1",
    "pool_proj": "branch4.1",
}


class TorchvisionBlocks(googlenet.Blocks):
    five_size = 3  # The paper has 5.
    pool4_size = 2  # The paper has 3.
    dropout = 0.2  # The paper has 0.4.

    def normalize(self, x: KerasTensor) -> KerasTensor:
        # The net effect of torchvision's own normalisation and `transform_input`.
        return normalize(x, (127.5,) * 3, (127.5,) * 3)


def TorchvisionGoogLeNet(  # noqa: N802
    weights: PathLike | None = "imagenet",
    input_shape: Shape | None = None,
    classes: int = 1000,
    *,
    auxiliary: bool = False,
    width: float = 1.0,
) -> keras.Model:
    """Builds torchvision's GoogLeNet, with a plain stem and batch norm. It takes RGB, 0-255.

    Args:
        weights: `"imagenet"` or a `.pth` file, which need the `torch` extra; a `.safetensors` or
            `.keras` file; or None.
        input_shape: `(height, width, 3)`. It pools as torchvision does at multiples of 32.
        classes: The number of classes.
        auxiliary: Adds the paper's training-only heads, with fresh weights.
        width: Multiplies every layer's filters.
    """
    blocks = TorchvisionBlocks("batch", width, unit=1.0)
    image = image_input(input_shape, fixed=auxiliary)
    model = googlenet.assemble(blocks, image, "plain", classes, auxiliary, "googlenet_torchvision")
    if weights is not None:
        pretrained.load_weights(model, weights, download, _read)
    return model


def download() -> Path:
    name = URL.rpartition("/")[2]
    sources = {"PyTorch": lambda: keras.utils.get_file(name, URL, file_hash=SHA256)}
    return pretrained.fetch(sources, SHA256, URL)


def _read(model: keras.Model, path: Path) -> pretrained.Layers:
    state = torch_weights.read_state(path)
    found = {"main": torch_weights.dense(state, "fc")}
    for layer in model.layers:
        branch = re.fullmatch(r"inception_(\d\w)_(.+)", layer.name)
        if isinstance(layer, keras.layers.Conv2D) and (branch or layer.name in STEM):
            name = f"inception{branch[1]}.{BRANCHES[branch[2]]}" if branch else STEM[layer.name]
            found[layer.name] = torch_weights.convolution(state, f"{name}.conv")
            found[f"{layer.name}_bn"] = torch_weights.batch_norm(state, f"{name}.bn")
    return found
