"""Random views of a training photo."""

import dataclasses
import math

import numpy as np
from PIL import Image, ImageEnhance

Box = tuple[float, float, float, float]
Resampling = Image.Resampling


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How training photos are varied. The defaults are mild, and suit fine-tuning.

    Attributes:
        area: The range of a crop's share of the photo's area.
        aspect: The range of a crop's width over its height.
        flip: Whether half of the crops are mirrored.
        photometric: Brightness, contrast and colour are each scaled by up to this much either way.
        interpolations: The resize methods, one of which is drawn for each crop.
    """

    area: tuple[float, float] = (0.3, 0.9)
    aspect: tuple[float, float] = (4 / 5, 5 / 4)
    flip: bool = True
    photometric: float = 0.0
    interpolations: tuple[Resampling, ...] = (Resampling.BILINEAR,)

    def draw_box(self, width: int, height: int, random: np.random.Generator) -> Box:
        """Draws a crop that lies inside the photo."""
        low, high = self.aspect
        # The largest crop of an allowed aspect is less than the whole of an oblong photo.
        largest = min(width * height, height**2 * high, width**2 / low)
        top = min(self.area[1] * width * height, largest)
        area = random.uniform(min(self.area[0] * width * height, 0.8 * top), top)
        low, high = max(low, area / height**2), min(high, width**2 / area)
        aspect = low * (high / low) ** random.random()
        across, down = min(width, math.sqrt(area * aspect)), min(height, math.sqrt(area / aspect))
        left, upper = random.uniform(0, width - across), random.uniform(0, height - down)
        return left, upper, min(left + across, width), min(upper + down, height)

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
        return np.asarray(image)


PAPER = Augmentation(
    area=(0.08, 1.0),
    aspect=(3 / 4, 4 / 3),
    photometric=0.4,
    interpolations=(Resampling.BILINEAR, Resampling.BOX, Resampling.NEAREST, Resampling.BICUBIC),
)
