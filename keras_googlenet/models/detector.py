"""A single-shot detector on GoogLeNet: a small feature pyramid, and one anchor for each cell."""

import math
from typing import Any

import keras
from keras import KerasTensor, initializers, layers

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.spec import BOXES_LAYER, TAIL
from keras_googlenet.inference.boxes import LOCATION, SCORE, STRIDES
from keras_googlenet.models import pretrained
from keras_googlenet.models.auxiliary import CLASS_HEAD
from keras_googlenet.models.blocks import Blocks, Shape
from keras_googlenet.models.googlenet import GoogLeNet

PYRAMID = "pyramid"
MODULES, WIDTHS = ("inception_3b", "inception_4e", "inception_5b"), (64, 96, 128)
# Nearly every cell is background. A head that starts so spares the backbone.
FIRST_SCORE = 0.01


def GoogLeNetDetector(  # noqa: N802
    classes: int,
    weights: PathLike | None = "imagenet",
    input_shape: Shape = (224, 224, 3),
    *,
    width: float = 1.0,
    name: str = "googlenet_detector",
    **backbone: Any,
) -> keras.Model:
    """Builds the detector. It takes raw RGB pixels, 0-255.

    Args:
        classes: The number of classes, with no class for the background.
        weights: As for `GoogLeNet`. A detector's `.keras` file also gives its pyramid.
        input_shape: `(height, width, 3)`, each a multiple of 32.
        width: Multiplies every layer's filters.
        name: The model's name.
        **backbone: More arguments for `GoogLeNet`, such as `normalization`.

    Returns:
        A functional model that gives each cell of three maps a raw box and a logit for each
        class: (batch, cells, 4 + classes). `compile_model` knows its loss.
    """
    if classes < 1 or any(not side or side % STRIDES[-1] for side in input_shape[:2]):
        raise UsageError(
            f"A detector needs one class or more, and an --image-size that is a multiple of "
            f"{STRIDES[-1]}. Received: {classes} and {input_shape[:2]}"
        )
    base = GoogLeNet(False, weights, input_shape=input_shape, width=width, **backbone)
    maps = [base.get_layer(module).output for module in MODULES]
    model = on_backbone(base.input, maps, classes, max(width, 0.5), name)
    if weights is not None and pretrained.in_bundle(weights).suffix == ".keras":
        pretrained.load_weights(model, weights)
    return model


def on_backbone(
    image: KerasTensor, maps: list[KerasTensor], classes: int, width: float, name: str | None = None
) -> keras.Model:
    """Puts the pyramid and the heads on maps with strides of 8, 16 and 32."""
    blocks, above, heads = Blocks("batch", width), None, {}
    for stride, source, filters in reversed([*zip(STRIDES, maps, WIDTHS, strict=True)]):
        level = f"{PYRAMID}_{stride}"
        x = blocks.conv(source, filters, 1, f"{level}_reduce")
        if above is not None:
            above = blocks.conv(above, filters, 1, f"{level}_above")
            # Bilinear, since XNNPACK has no nearest-neighbour resize.
            above = layers.UpSampling2D(interpolation="bilinear", name=f"{level}_up")(above)
            x = layers.Concatenate(name=f"{level}_both")([x, above])
        above = blocks.conv(x, filters, 3, f"{level}_mix")
        heads[stride] = _head(blocks.conv(above, filters, 3, level), classes, level)
    # Each map keeps its own int8 scale, since they are joined in the float tail.
    parts = [
        layers.Concatenate(1, dtype="float32", name=TAIL + part)([heads[s][i] for s in STRIDES])
        for i, part in enumerate((LOCATION, SCORE))
    ]
    output = layers.Concatenate(dtype="float32", name=BOXES_LAYER)(parts)
    return keras.Model(image, output, name=name)


def _head(x: KerasTensor, classes: int, level: str) -> list[KerasTensor]:
    """Returns a map's raw boxes and its logits, with a row for each cell."""
    rows = []
    for suffix, units, bias in (
        ("_box", 4, 0.0),
        (CLASS_HEAD, classes, math.log(FIRST_SCORE / (1 - FIRST_SCORE))),
    ):
        # Muon's steps are a share of a kernel's size, so it must not start near zero.
        y = layers.Conv2D(
            units,
            1,
            kernel_initializer=initializers.RandomNormal(stddev=0.06),
            bias_initializer=initializers.Constant(bias),
            name=level + suffix,
        )(x)
        rows.append(layers.Reshape((-1, units), dtype="float32", name=TAIL + level + suffix)(y))
    return rows
