"""Random views of a training photo."""

import dataclasses
import math

import numpy as np
from PIL import Image, ImageEnhance

from keras_googlenet.core.spec import CENTRE, WHOLE

Box = tuple[float, float, float, float]
Resampling = Image.Resampling

# Small crops of a reduced photo still need detail, as if its short side were this.
DETAIL = 320
# A view of the whole frame fills at least this share of each side.
LEAST_FILL = 0.75
MILD_AREA = (0.3, 0.9)
# The principal components of ImageNet's colours, each times its eigenvalue, on a scale of 0-255.
COLOUR_AXES = (
    255
    * np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
    * (0.2175, 0.0188, 0.0045)
)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How training photos are varied. By default a view keeps the whole frame.

    Attributes:
        area: The range of a crop's share of the photo's area. If None, nothing is cut off: the
            photo is shrunk and shifted a little.
        aspect: The range of a crop's width over its height.
        flip: Whether half of the crops are mirrored.
        photometric: Brightness, contrast and colour are each scaled by up to this much either way.
        interpolations: The resize methods, one of which is drawn for each crop.
        short_side: In place of `area` and `aspect`: a 224x224 crop from the photo as if it were
            resized to a short side in this range. It scales with the input.
        pca_colour: The deviation of AlexNet's shift along the principal components of colour.
    """

    area: tuple[float, float] | None = None
    aspect: tuple[float, float] = (4 / 5, 5 / 4)
    flip: bool = True
    photometric: float = 0.0
    interpolations: tuple[Resampling, ...] = (Resampling.BILINEAR,)
    short_side: tuple[int, int] | None = None
    pca_colour: float = 0.0

    @property
    def framing(self) -> str:
        """The framing that shows a model what these views have taught it."""
        return CENTRE if self.area or self.short_side else WHOLE

    def framed(self, framing: str, area: tuple[float, float] = MILD_AREA) -> Augmentation:
        """Returns these settings for a framing. If it takes crops to match, they have `area`."""
        if framing == self.framing:
            return self
        return dataclasses.replace(self, area=area if framing == CENTRE else None, short_side=None)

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
        assert self.area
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
        image = self.place(image, size, random)
        if self.flip and random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.asarray(self.recolour(image, random))

    def place(
        self, image: Image.Image, size: tuple[int, int], random: np.random.Generator
    ) -> Image.Image:
        """Brings a photo to the view's size, by a random crop or shift."""
        method = self.interpolations[random.integers(len(self.interpolations))]
        if self.framing == CENTRE:
            return image.resize(size[::-1], method, self.draw_box(*image.size, random))
        return _shrunk(image, size, method, random)

    def recolour(
        self, image: Image.Image, random: np.random.Generator, least: float = 0.0
    ) -> Image.Image:
        """Varies the colours, with a `photometric` of `least` or more."""
        if strength := max(self.photometric, least):
            enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
            for index in random.permutation(len(enhancers)):
                image = enhancers[index](image).enhance(1 + random.uniform(-1, 1) * strength)
        if self.pca_colour:
            shift = np.rint(COLOUR_AXES @ random.normal(0, self.pca_colour, 3))
            image = image.point(np.clip(np.arange(256) + shift[:, None], 0, 255).ravel().tolist())
        return image


class Unshifted(Augmentation):
    """Views that are never cropped or shifted, for photos whose label depends on their framing."""

    def place(
        self, image: Image.Image, size: tuple[int, int], random: np.random.Generator
    ) -> Image.Image:
        return image.resize(size[::-1], Resampling.BILINEAR)


def _shrunk(
    image: Image.Image, size: tuple[int, int], method: Resampling, random: np.random.Generator
) -> Image.Image:
    """Returns all of a photo somewhere in a view, with its edges drawn out to fill it."""
    # Half of the sides stay full, as they always are in use.
    sides = np.rint(size * random.uniform(LEAST_FILL, 2 - LEAST_FILL, 2).clip(max=1)).astype(int)
    before = random.integers(size - sides + 1)
    pixels = np.asarray(image.resize(tuple(sides[::-1].tolist()), method))
    margins = [*zip(before, size - sides - before, strict=True), (0, 0)]
    return Image.fromarray(np.pad(pixels, margins, "edge"))


PAPER = Augmentation(
    area=(0.08, 1.0),
    aspect=(3 / 4, 4 / 3),
    photometric=0.4,
    interpolations=(Resampling.BILINEAR, Resampling.BOX, Resampling.NEAREST, Resampling.BICUBIC),
)
