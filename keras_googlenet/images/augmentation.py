"""Random views of a training photo."""

import dataclasses
import math

import numpy as np
from PIL import Image, ImageEnhance

Box = tuple[float, float, float, float]
Resampling = Image.Resampling

# Small crops of a reduced photo still need detail, as if its short side were this.
DETAIL = 320
# The principal components of ImageNet's colours, each times its eigenvalue, on a scale of 0-255.
COLOUR_AXES = (
    255
    * np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
    * (0.2175, 0.0188, 0.0045)
)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How training photos are varied. The defaults are mild, and suit fine-tuning.

    Attributes:
        area: The range of a crop's share of the photo's area.
        aspect: The range of a crop's width over its height.
        flip: Whether half of the crops are mirrored.
        photometric: Brightness, contrast and colour are each scaled by up to this much either way.
        interpolations: The resize methods, one of which is drawn for each crop.
        short_side: In place of `area` and `aspect`: a 224x224 crop from the photo as if it were
            resized to a short side in this range. It scales with the input.
        pca_colour: The deviation of AlexNet's shift along the principal components of colour.
    """

    area: tuple[float, float] = (0.3, 0.9)
    aspect: tuple[float, float] = (4 / 5, 5 / 4)
    flip: bool = True
    photometric: float = 0.0
    interpolations: tuple[Resampling, ...] = (Resampling.BILINEAR,)
    short_side: tuple[int, int] | None = None
    pca_colour: float = 0.0

    def detail(self, size: tuple[int, int]) -> int:
        """Returns the short side that a photo needs. One serves every size up to the usual."""
        return round(max(*size, 224) / 224 * max(DETAIL, *(self.short_side or (0,))))

    def draw_box(self, width: int, height: int, random: np.random.Generator) -> Box:
        """Draws a crop that lies inside the photo."""
        across, down = self._draw_sides(width, height, random)
        left, upper = random.uniform(0, width - across), random.uniform(0, height - down)
        return left, upper, min(left + across, width), min(upper + down, height)

    def _draw_sides(
        self, width: int, height: int, random: np.random.Generator
    ) -> tuple[float, float]:
        if self.short_side:
            side = min(width, height) * min(1, 224 / random.uniform(*self.short_side))
            return side, side
        low, high = self.aspect
        # The largest crop of an allowed aspect is less than the whole of an oblong photo.
        largest = min(width * height, height**2 * high, width**2 / low)
        top = min(self.area[1] * width * height, largest)
        area = random.uniform(min(self.area[0] * width * height, 0.8 * top), top)
        low, high = max(low, area / height**2), min(high, width**2 / area)
        aspect = low * (high / low) ** random.random()
        return min(width, math.sqrt(area * aspect)), min(height, math.sqrt(area / aspect))

    def apply(
        self, image: Image.Image, size: tuple[int, int], random: np.random.Generator
    ) -> np.ndarray:
        """Returns one random view as uint8 pixels."""
        method = self.interpolations[random.integers(len(self.interpolations))]
        image = image.resize(size[::-1], method, self.draw_box(*image.size, random))
        if self.flip and random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if self.photometric:
            enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
            for index in random.permutation(len(enhancers)):
                image = enhancers[index](image).enhance(
                    1 + random.uniform(-1, 1) * self.photometric
                )
        if self.pca_colour:
            shift = np.rint(COLOUR_AXES @ random.normal(0, self.pca_colour, 3))
            image = image.point(np.clip(np.arange(256) + shift[:, None], 0, 255).ravel().tolist())
        return np.asarray(image)


PAPER = Augmentation(
    area=(0.08, 1.0),
    aspect=(3 / 4, 4 / 3),
    photometric=0.4,
    interpolations=(Resampling.BILINEAR, Resampling.BOX, Resampling.NEAREST, Resampling.BICUBIC),
)
