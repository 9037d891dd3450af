"""What every network here is made of."""

import dataclasses

import keras
from keras import KerasTensor, layers

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.pixels import IMAGENET_DEVIATION, IMAGENET_MEAN
from keras_googlenet.images.framing import MIN_SIZE
from keras_googlenet.models.auxiliary import MAIN
from keras_googlenet.models.layers import FusedBatchNormalization

Shape = tuple[int | None, int | None, int]


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Builds layers under one choice of normalization and width."""

    normalization: str | None
    width: float

    def __post_init__(self) -> None:
        if not self.width > 0:
            raise UsageError(f"`width` must be above 0. Received: {self.width}")

    def filters(self, count: int) -> int:
        """Scales a width from the paper to a multiple of 8, which fills vector registers."""
        return max(8, round(count * self.width / 8) * 8)

    def conv(
        self, x: KerasTensor, filters: int, size: int, name: str, **options: object
    ) -> KerasTensor:
        """Applies a convolution, then batch norm if it is on, then ReLU."""
        options = {"padding": "same", "kernel_initializer": "he_normal", "name": name} | options
        if self.normalization != "batch":
            return layers.Conv2D(self.filters(filters), size, activation="relu", **options)(x)
        x = layers.Conv2D(self.filters(filters), size, use_bias=False, **options)(x)
        x = FusedBatchNormalization(name=f"{name}_bn")(x)
        return layers.ReLU(name=f"{name}_relu")(x)

    def dense_head(self, x: KerasTensor, classes: int) -> KerasTensor:
        """AlexNet's three dense layers, which VGG and He and Sun keep."""
        for name in ("fc6", "fc7"):
            x = layers.Dense(self.filters(4096), activation="relu", name=name)(x)
            x = layers.Dropout(0.5, name=f"{name}_dropout")(x)
        return classify(x, classes, MAIN)


def image_input(shape: Shape | None, fixed: bool = False) -> KerasTensor:
    """Returns an input for RGB pixels. If `fixed`, its height and width must be given."""
    sides = tuple(shape or (224, 224, 3))
    too_small = (fixed if side is None else side < MIN_SIZE for side in sides[:2])
    if len(sides) != 3 or sides[2] != 3 or any(too_small):
        raise UsageError(
            f"`input_shape` must be (height, width, 3), with sides of {MIN_SIZE} or more. "
            f"Received: {sides}"
        )
    return keras.Input(sides, name="image")


def normalize(
    x: KerasTensor,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    deviation: tuple[float, ...] = IMAGENET_DEVIATION,
) -> KerasTensor:
    scales = [1 / spread for spread in deviation]
    offsets = [-centre * scale for centre, scale in zip(mean, scales, strict=True)]
    return layers.Rescaling(scales, offsets, name="normalize")(x)


def classify(x: KerasTensor, classes: int, name: str) -> KerasTensor:
    if classes < 2:
        raise UsageError(f"`classes` must be 2 or more. Received: {classes}")
    # A small start keeps a new head's noise out of pretrained layers.
    start = keras.initializers.RandomNormal(stddev=0.002)
    return layers.Dense(classes, "softmax", kernel_initializer=start, dtype="float32", name=name)(x)
