"""The networks of He and Sun, "Convolutional Neural Networks at Constrained Time Cost" (2014)."""

from collections.abc import Sequence
from typing import Literal

import keras
from keras import KerasTensor, layers

from keras_googlenet.core.errors import UsageError, require_choice
from keras_googlenet.core.files import PathLike
from keras_googlenet.models import pretrained
from keras_googlenet.models.blocks import Blocks, Shape, image_input, normalize
from keras_googlenet.models.replacement import Conv, Stage, replace_layers

POOLS = (3, 2, 3)  # Before stages 2, 3 and 4.
PYRAMID = (6, 3, 2, 1)

A2, A3 = Stage(64, (Conv(5, 128),)), Stage(128, (Conv(3, 256),) * 3)
B3 = replace_layers(A3, size=2)
C2, E2 = replace_layers(A2, size=3), replace_layers(A2, size=2)
H2 = replace_layers(A2, width=64, depth=4)
TABLE_1 = {
    "a": (A2, A3),
    "b": (A2, B3),
    "c": (C2, A3),
    "d": (C2, B3),
    "e": (E2, B3),
    "f": (A2, replace_layers(A3, depth=6)),
    "g": (A2, replace_layers(A3, depth=9)),
    "h": (H2, A3),
    "i": (H2, B3),
    "j": (E2, Stage(128, (Conv(2, 256),) * 4), Stage(256, (Conv(2, 2304), Conv(2, 256)))),
    **{f"d+{extra}": (C2, Stage(128, (Conv(2, 256),) * (6 + extra))) for extra in (2, 4, 6, 8)},
}
CONFIGURATIONS = (*TABLE_1, "b-prime", "d-prime", "e-prime", "j-prime")


def Constrained(  # noqa: N802
    configuration: str | Sequence[Stage] = "j-prime",
    weights: PathLike | None = None,
    input_shape: Shape | None = None,
    classes: int = 1000,
    *,
    delayed: bool = False,
    normalization: Literal["batch"] | None = None,
    width: float = 1.0,
) -> keras.Model:
    """Builds one of He and Sun's networks (arXiv:1412.1710). It takes raw RGB pixels, 0-255.

    Args:
        configuration: One of `CONFIGURATIONS`, or up to three stages of your own.
        weights: A `.keras` file of this network, or None. None are published.
        input_shape: `(height, width, 3)`.
        classes: The number of classes.
        delayed: Each pool has stride 1, and the next convolution takes its stride. A name that
            ends in `-prime` turns this on.
        normalization: `"batch"`, which trains best from scratch, or None as in the paper.
        width: Multiplies every layer's filters and units.

    Example:
        >>> Constrained("a").get_layer("conv3_3").output.shape
        (None, 18, 18, 256)
    """
    if isinstance(configuration, str):
        require_choice("configuration", name := configuration.lower(), CONFIGURATIONS)
        delayed = delayed or name.endswith("-prime")
        configuration = TABLE_1[name.removesuffix("-prime")]
    require_choice("len(configuration)", len(configuration), (1, 2, 3))
    require_choice("normalization", normalization, ("batch", None))
    blocks, image = Blocks(normalization, width), image_input(input_shape, fixed=True)
    x = blocks.conv(normalize(image), 64, 7, "conv1", strides=2, padding="valid")
    for number, (stage, pool) in enumerate(zip(configuration, POOLS, strict=False), 2):
        if min(x.shape[1:3]) < 2 * pool:
            raise UsageError(f"An input of {image.shape[1:3]} is too small for stage {number}.")
        x = layers.MaxPooling2D(pool, 1 if delayed else pool, name=f"pool{number - 1}")(x)
        for index, conv in enumerate(stage.convs):
            # 2x2 layers shrink and grow the map in turn. After stage 2's strided one, the paper's
            # map sizes need the turns to start afresh.
            turn = max(index - 1, 0) if delayed and number == 2 else index
            padding = conv.size // 2 if conv.size % 2 else conv.size // 2 - 1 + turn % 2
            stride = pool if delayed and index == 0 else 1
            x = _padded(blocks, x, conv, padding, stride, f"conv{number}_{index + 1}")
    model = keras.Model(image, blocks.dense_head(pyramid_pool(x), classes), name="constrained")
    if weights is not None:
        pretrained.load_weights(model, weights)
    return model


def pyramid_pool(x: KerasTensor) -> KerasTensor:
    """Takes the maxima of a 6x6, 3x3, 2x2 and 1x1 grid. A smaller map gets one bin a cell."""
    levels = []
    for bins in PYRAMID:
        grid = [(side, min(bins, side)) for side in x.shape[1:3]]
        strides = [side // count for side, count in grid]
        window = [side - (count - 1) * (side // count) for side, count in grid]
        level = layers.MaxPooling2D(window, strides, name=f"pyramid{bins}")(x)
        levels.append(layers.Flatten(name=f"pyramid{bins}_flatten")(level))
    return layers.Concatenate(name="pyramid")(levels)


def _padded(
    blocks: Blocks, x: KerasTensor, conv: Conv, padding: int, stride: int, name: str
) -> KerasTensor:
    if stride == 1 and conv.size % 2:
        return blocks.conv(x, conv.filters, conv.size, name)
    if padding:
        x = layers.ZeroPadding2D(padding, name=f"{name}_pad")(x)
    return blocks.conv(x, conv.filters, conv.size, name, strides=stride, padding="valid")
