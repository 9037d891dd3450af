"""GoogLeNet, from Szegedy et al., "Going Deeper with Convolutions" (2014)."""

import dataclasses
from typing import ClassVar, Literal, NamedTuple

import keras
from keras import KerasTensor, layers

from keras_googlenet.core.errors import UsageError, require_choice
from keras_googlenet.core.files import PathLike
from keras_googlenet.models import blocks, bvlc, pretrained
from keras_googlenet.models.auxiliary import MAIN, AuxiliaryModel, ending_in
from keras_googlenet.models.blocks import Shape, classify, image_input
from keras_googlenet.models.layers import LocalResponseNormalization, QuickDepthwiseConv2D

MEAN_RGB = (123.0, 117.0, 104.0)
PIXEL_SPREAD = 64.0


class Widths(NamedTuple):
    """One Inception module's filters, in the column order of the paper's Table 1."""

    one: int
    three_reduce: int
    three: int
    five_reduce: int
    five: int
    pool_proj: int


TABLE_1 = {
    "3a": Widths(64, 96, 128, 16, 32, 32),
    "3b": Widths(128, 128, 192, 32, 96, 64),
    "4a": Widths(192, 96, 208, 16, 48, 64),
    "4b": Widths(160, 112, 224, 24, 64, 64),
    "4c": Widths(128, 128, 256, 24, 64, 64),
    "4d": Widths(112, 144, 288, 32, 64, 64),
    "4e": Widths(256, 160, 320, 32, 128, 128),
    "5a": Widths(256, 160, 320, 32, 128, 128),
    "5b": Widths(384, 192, 384, 48, 128, 128),
}
HEAD_AFTER = {"4a": "aux1", "4d": "aux2"}


@dataclasses.dataclass(frozen=True)
class Blocks(blocks.Blocks):
    """The network's building blocks under one choice of options.

    Attributes:
        unit: The typical size of an activation. Caffe's weights work on unscaled pixels, while
            fresh weights need inputs near 1.
    """

    unit: float
    reductions: bool = True
    pool_projections: bool = True
    five_size: ClassVar[int] = 5
    pool4_size: ClassVar[int] = 3
    dropout: ClassVar[float] = 0.4

    def normalize(self, x: KerasTensor) -> KerasTensor:
        scale = self.unit / PIXEL_SPREAD
        return layers.Rescaling(scale, [-mean * scale for mean in MEAN_RGB], name="normalize")(x)

    def lrn(self, x: KerasTensor, name: str) -> KerasTensor:
        if self.normalization != "lrn":
            return x
        alpha = 2e-5 * (PIXEL_SPREAD / self.unit) ** 2
        return LocalResponseNormalization(alpha=alpha, name=name)(x)

    def stem(self, x: KerasTensor, kind: str) -> KerasTensor:
        x = self.normalize(x)
        # Caffe pads by 3 on each side; `same` would pad by 2 and 3.
        x = layers.ZeroPadding2D(3, name="conv1_pad")(x)
        if kind == "separable":
            x = QuickDepthwiseConv2D(
                7, 2, depth_multiplier=8, use_bias=False, name="conv1_depthwise"
            )(x)
            x = self.conv(x, 64, 1, "conv1")
        else:
            x = self.conv(x, 64, 7, "conv1", strides=2, padding="valid")
        x = self.lrn(max_pool(x, 2, "pool1"), "lrn1")
        x = self.conv(x, 64, 1, "conv2_reduce")
        x = self.conv(x, 192, 3, "conv2")
        return max_pool(self.lrn(x, "lrn2"), 2, "pool2")

    def inception(self, x: KerasTensor, widths: Widths, name: str) -> KerasTensor:
        """Runs four filter sizes side by side and stacks them (the paper's Figure 2)."""
        one = self.conv(x, widths.one, 1, f"{name}_1x1")
        three = self.reduce(x, widths.three_reduce, f"{name}_3x3_reduce")
        three = self.conv(three, widths.three, 3, f"{name}_3x3")
        five = self.reduce(x, widths.five_reduce, f"{name}_5x5_reduce")
        five = self.conv(five, widths.five, self.five_size, f"{name}_5x5")
        pool = max_pool(x, 1, f"{name}_pool")
        if self.pool_projections:
            pool = self.conv(pool, widths.pool_proj, 1, f"{name}_pool_proj")
        return layers.Concatenate(name=name)([one, three, five, pool])

    def reduce(self, x: KerasTensor, filters: int, name: str) -> KerasTensor:
        return self.conv(x, filters, 1, name) if self.reductions else x

    def auxiliary_head(self, x: KerasTensor, classes: int, name: str) -> KerasTensor:
        """Pools to a 4x4 grid, which at 224 is the paper's 5x5 pool with stride 3."""
        strides = [max(1, (side - 2) // 4) for side in x.shape[1:3]]
        window = [side - 3 * stride for side, stride in zip(x.shape[1:3], strides, strict=True)]
        x = layers.AveragePooling2D(window, strides, name=f"{name}_pool")(x)
        if self.unit != 1:  # By here, Caffe's activations have shrunk to an eighth.
            x = layers.Rescaling(8 / self.unit, name=f"{name}_scale")(x)
        x = self.conv(x, 128, 1, f"{name}_conv")
        x = layers.Flatten(name=f"{name}_flatten")(x)
        x = layers.Dense(self.filters(1024), activation="relu", name=f"{name}_dense")(x)
        return classify(layers.Dropout(0.7, name=f"{name}_dropout")(x), classes, name)


def max_pool(x: KerasTensor, stride: int, name: str, size: int = 3) -> KerasTensor:
    return layers.MaxPooling2D(size, stride, padding="same", name=name)(x)


def assemble(
    parts: Blocks,
    image: KerasTensor,
    stem: str,
    classes: int | None,
    auxiliary: bool,
    name: str,
    pooling: str | None = "avg",
) -> keras.Model:
    """Stacks the stem and the nine modules. Without `classes`, there is no classifier."""
    x = parts.stem(image, stem)
    heads = {}
    for module, widths in TABLE_1.items():
        x = parts.inception(x, widths, f"inception_{module}")
        if auxiliary and classes and module in HEAD_AFTER:
            heads[HEAD_AFTER[module]] = parts.auxiliary_head(x, classes, HEAD_AFTER[module])
        if module == "3b":
            x = max_pool(x, 2, "pool3")
        if module == "4e":
            x = max_pool(x, 2, "pool4", parts.pool4_size)
    if pooling == "avg":
        x = layers.GlobalAveragePooling2D(name="pool5")(x)
    elif pooling == "max":
        x = layers.GlobalMaxPooling2D(name="pool5")(x)
    if classes is not None:
        x = classify(layers.Dropout(parts.dropout, name="dropout")(x), classes, MAIN)
    (source,) = keras.tree.flatten(keras.utils.get_source_inputs(image))
    if heads:
        return AuxiliaryModel(source, {MAIN: x} | heads, name=name)
    return keras.Model(source, x, name=name)


def GoogLeNet(  # noqa: N802
    include_top: bool = True,
    weights: PathLike | None = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape | None = None,
    pooling: Literal["avg", "max"] | None = None,
    classes: int = 1000,
    classifier_activation: str | None = "softmax",
    *,
    auxiliary: bool = False,
    stem: Literal["separable", "plain"] | None = None,
    normalization: Literal["lrn", "batch"] | None = "lrn",
    width: float = 1.0,
    reductions: bool = True,
    pool_projections: bool = True,
    name: str = "googlenet",
) -> keras.Model:
    """Builds GoogLeNet (arXiv:1409.4842). It takes raw RGB pixels, 0-255.

    Args:
        include_top: Whether to end in the classifier.
        weights: `"imagenet"`, None for random weights, the BVLC `.onnx` file, or a `.keras`
            or `.weights.h5` file of a model with the same options. ImageNet's classifier is kept
            only for 1000 classes.
        input_tensor: A Keras tensor to use as the input.
        input_shape: `(height, width, 3)`, each 64 or more. The default is 224x224.
        pooling: Without the top: `"avg"`, `"max"`, or None for the last feature map.
        classes: The number of classes.
        classifier_activation: `"softmax"`, `"sigmoid"` for several labels a photo, or None.
        auxiliary: Adds the training-only heads on 4a and 4d. See `AuxiliaryModel`.
        stem: The first convolution. The default is `"separable"`, the paper's, except that the
            ImageNet weights have a `"plain"` one.
        normalization: `"lrn"` as in the paper, `"batch"`, which trains best from scratch, or None.
        width: Multiplies every layer's filters.
        reductions: The 1x1 convolutions before each module's 3x3 and 5x5.
        pool_projections: The 1x1 after each module's pool. Without both, the module is naive.
        name: The model's name.

    Returns:
        A functional model that outputs probabilities.

    Raises:
        UsageError: If an argument is invalid, or the weights cannot be had or do not fit.

    Example:
        >>> GoogLeNet(weights=None).count_params()
        6991856
    """
    caffe = weights is not None and bvlc.is_caffe(weights)
    stem = stem or ("plain" if caffe else "separable")
    require_choice("stem", stem, ("separable", "plain"))
    require_choice("normalization", normalization, ("lrn", "batch", None))
    require_choice("pooling", pooling, ("avg", "max", None))
    image = image_input(input_shape if input_tensor is None else input_tensor.shape[1:])
    if auxiliary and (not include_top or None in image.shape[1:]):
        raise UsageError("`auxiliary=True` needs `include_top=True` and a fixed `input_shape`.")
    if caffe and not (reductions and pool_projections):
        pretrained.unpublished()
    if caffe and (stem, normalization, width) != ("plain", "lrn", 1.0):
        raise UsageError(
            "The ImageNet weights need stem='plain', normalization='lrn' and width=1. Received: "
            f"{stem!r}, {normalization!r} and {width}. Pass `weights=None` to train from scratch."
        )

    # The plain stem with LRN is Caffe's network, whichever weights are loaded into it later.
    unit = PIXEL_SPREAD if (stem, normalization) == ("plain", "lrn") else 1.0
    model = assemble(
        Blocks(normalization, width, unit, reductions, pool_projections),
        image if input_tensor is None else input_tensor,
        stem,
        classes if include_top else None,
        auxiliary,
        name,
        "avg" if include_top else pooling,
    )
    if weights is not None:
        pretrained.load_weights(model, weights, bvlc.download, bvlc.read)
    return ending_in(classifier_activation, model) if include_top else model
