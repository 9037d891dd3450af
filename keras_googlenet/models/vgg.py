"""VGG, from Simonyan and Zisserman, "Very Deep Convolutional Networks" (2014)."""

import functools
from pathlib import Path
from typing import Literal

import keras
from keras import layers

from keras_googlenet.core.errors import require_choice
from keras_googlenet.core.files import PathLike
from keras_googlenet.models import pretrained, torch_weights
from keras_googlenet.models.blocks import Blocks, Shape, image_input, normalize
from keras_googlenet.models.layers import LocalResponseNormalization

FILTERS = (64, 128, 256, 512, 512)
# Each block's kernel sizes.
TABLE_1 = {
    "a": ((3,), (3,), (3, 3), (3, 3), (3, 3)),
    "a-lrn": ((3,), (3,), (3, 3), (3, 3), (3, 3)),
    "b": ((3, 3), (3, 3), (3, 3), (3, 3), (3, 3)),
    "c": ((3, 3), (3, 3), (3, 3, 1), (3, 3, 1), (3, 3, 1)),
    "d": ((3, 3), (3, 3), (3, 3, 3), (3, 3, 3), (3, 3, 3)),
    "e": ((3, 3), (3, 3), (3, 3, 3, 3), (3, 3, 3, 3), (3, 3, 3, 3)),
}
REPOSITORIES = {
    "a": "timm/vgg11.tv_in1k",
    "b": "timm/vgg13.tv_in1k",
    "d": "timm/vgg16.tv_in1k",
    "e": "timm/vgg19.tv_in1k",
}
# What a deeper network takes from a trained A: its first four convolutions and its dense layers.
WARM_START = ("conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7", "main")


def VGG(  # noqa: N802
    configuration: str = "d",
    weights: PathLike | None = "imagenet",
    input_shape: Shape | None = None,
    classes: int = 1000,
    *,
    normalization: Literal["batch"] | None = None,
    width: float = 1.0,
) -> keras.Model:
    """Builds a VGG network (arXiv:1409.1556). It takes raw RGB pixels, 0-255.

    Args:
        configuration: A column of the paper's Table 1: `a`, `a-lrn`, or `b` to `e`. VGG-16 is
            `d`, and VGG-19 is `e`.
        weights: `"imagenet"`, for `a`, `b`, `d` and `e`; timm's or torchvision's file; a `.keras`
            file of this network, or of `a` for the paper's warm start; or None for Glorot's.
        input_shape: `(height, width, 3)`. Pretrained dense layers fit only 224x224.
        classes: The number of classes.
        normalization: `"batch"`, which trains best from scratch, or None as in the paper.
        width: Multiplies every layer's filters and units.

    Example:
        >>> VGG("d", weights=None).count_params()
        138357544
    """
    require_choice("configuration", configuration := configuration.lower(), tuple(TABLE_1))
    require_choice("normalization", normalization, ("batch", None))
    blocks, image = Blocks(normalization, width), image_input(input_shape, fixed=True)
    x = normalize(image)
    for block, (filters, sizes) in enumerate(zip(FILTERS, TABLE_1[configuration], strict=True), 1):
        for index, size in enumerate(sizes, 1):
            name = f"conv{block}_{index}"
            x = blocks.conv(x, filters, size, name, kernel_initializer="glorot_uniform")
        if configuration == "a-lrn" and block == 1:
            x = LocalResponseNormalization(bias=2.0, alpha=1e-4, name="lrn1")(x)  # AlexNet's.
        x = layers.MaxPooling2D(2, name=f"pool{block}")(x)
    x = blocks.dense_head(layers.Flatten(name="flatten")(x), classes)
    model = keras.Model(image, x, name=f"vgg_{configuration}".replace("-", "_"))
    if weights is not None:
        fetch = functools.partial(download, configuration)
        pretrained.load_weights(model, weights, fetch, _read, _warm_start)
    return model


def download(configuration: str) -> Path:
    import huggingface_hub

    if not (repository := REPOSITORIES.get(configuration)):
        pretrained.unpublished()
    fetch = functools.partial(huggingface_hub.hf_hub_download, repository, "model.safetensors")
    return pretrained.fetch({"Hugging Face": fetch}, None, f"huggingface.co/{repository}")


def _warm_start(model: keras.Model, stored: pretrained.Layers) -> pretrained.Layers | None:
    from_a = "conv5_2" in stored and "fc7" in stored and "conv1_2" not in stored
    if not from_a or model.name.startswith("vgg_a"):
        return None
    return {name: stored[name] for name in stored if name.removesuffix("_bn") in WARM_START}


def _read(model: keras.Model, path: Path) -> pretrained.Layers:
    state = torch_weights.read_state(path)
    ours = [layer.name for layer in model.layers if isinstance(layer, layers.Conv2D)]
    theirs = sorted({int(key.split(".")[1]) for key in state if key.startswith("features.")})
    found = {
        name: torch_weights.convolution(state, f"features.{index}")
        for name, index in zip(ours, theirs, strict=True)
    }
    timm = ("pre_logits.fc1", "pre_logits.fc2", "head.fc")
    head = timm if "head.fc.bias" in state else ("classifier.0", "classifier.3", "classifier.6")
    for name, key, side in zip(("fc6", "fc7", "main"), head, (7, 1, 1), strict=True):
        found[name] = torch_weights.dense(state, key, side)
    return found
