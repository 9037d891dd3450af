"""The one decoder, for training, calibration and prediction alike."""

import builtins
import contextlib
import functools
import importlib.util
import io
import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageFile, ImageOps, TiffImagePlugin

from keras_googlenet.core.errors import UsageError

MAX_PIXELS = 256_000_000
ORIENTATION = ExifTags.Base.Orientation
# A JPEG is decoded at 1/2, 1/4 or 1/8 scale while this much more than is needed remains.
DRAFT_MARGIN = 1.4
PLUGINS = {
    "JPEG": "Jpeg",
    "PNG": "Png",
    "WEBP": "WebP",
    "GIF": "Gif",
    "BMP": "Bmp",
    "TIFF": "Tiff",
    "AVIF": "Avif",
}
# Pillow obeys an orientation in these; viewers do not.
UNSEEN_METADATA = ("xmp", "XML:com.adobe.xmp", "Raw profile type exif")
DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    IndexError,
    TypeError,
    KeyError,
    struct.error,
    Image.DecompressionBombError,
)

Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class UnreadableImageError(UsageError):
    """A file that cannot be read as a photo. `reason` says why, without the file's name."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.reason = reason


class NotAnImageError(UnreadableImageError):
    """A file that does not start like any supported format."""


def decode(source: Source, short_side: int | None = None) -> Image.Image:
    """Returns a photo in RGB as a viewer shows it: upright, and over white where it is clear.

    Args:
        source: A path, a file's bytes, a Pillow image, or uint8 pixels.
        short_side: The least that the caller needs. A large JPEG is then decoded at a fraction of
            its size, which is several times faster.

    Raises:
        UnreadableImageError: If the file is missing, damaged, of another format or too large.
    """
    if isinstance(source, np.ndarray):
        if (
            source.dtype != np.uint8
            or not source.size
            or source.shape[2:] not in ((), (3,), (4,))
            or source.ndim < 2
        ):
            reason = f"pixels must be uint8 (height, width, 3), not {source.dtype} {source.shape}"
            raise UnreadableImageError("the array", reason)
        source = Image.fromarray(source)
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    with opened(source) as image:
        if short_side:
            image.draft(None, (math.ceil(short_side * DRAFT_MARGIN),) * 2)
        image.load()
        for key in UNSEEN_METADATA:
            image.info.pop(key, None)
        ImageOps.exif_transpose(image, in_place=True)
        # Pillow takes every CMYK JPEG to be inverted, as only those with Adobe's marker are.
        plain = image.mode == "CMYK" and image.format == "JPEG" and "adobe" not in image.info
        return _to_rgb(ImageChops.invert(image) if plain else image)


def geometry(source: Source) -> tuple[tuple[int, int], int]:
    """Returns the upright photo's width and height, and its EXIF orientation, from its header."""
    if isinstance(source, (np.ndarray, Image.Image)):
        return decode(source).size, 1
    with opened(source) as image:
        for key in UNSEEN_METADATA:
            image.info.pop(key, None)
        # To find a PNG's EXIF, Pillow would decode all of it.
        plain = image.format == "PNG" and image.fp and b"eXIf" not in image.fp.read()
        code = 1 if plain and "exif" not in image.info else image.getexif().get(ORIENTATION)
        code = int(code) if code and code in range(1, 9) else 1
        # Pillow gives a TIFF's size upright already.
        return image.size[::-1] if code >= 5 and image.format != "TIFF" else image.size, code


@contextlib.contextmanager
def opened(source: str | os.PathLike[str] | bytes) -> Iterator[ImageFile.ImageFile]:
    """Reads a file's header, and turns any failure to decode it into `UnreadableImageError`."""
    name = "the image" if isinstance(source, bytes) else source
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            image = _identify(file, name)
            _require_within_limit(image.size)
            yield image
    except UnreadableImageError:
        raise
    except DAMAGE as error:
        raise UnreadableImageError(
            name, getattr(error, "strerror", None) or str(error).strip()
        ) from error


def _require_within_limit(size: tuple[int, int], **_: object) -> None:
    if math.prod(size) > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise ValueError(f"{size[0]}x{size[1]} is over the limit of {limit}")


@functools.cache
def _reader(format_name: str) -> tuple[Any, Any]:
    """Returns a format's opener and its test for a file's first bytes, with our pixel limit.

    Pillow's limit refuses a 200-megapixel phone photo, and is one global for the whole program.
    So this loads a private copy of the plugin, which sees its own `PIL.Image`.
    """
    readers: dict[str, tuple[Any, Any]] = {}
    ours = {name: lambda *_: None for name in vars(Image) if name.startswith("register_")} | {
        "register_open": lambda name, *reader: readers.update({name: reader}),
        "_decompression_bomb_check": _require_within_limit,
        "MAX_IMAGE_PIXELS": 2 * MAX_PIXELS,  # The AVIF plugin allows half of it.
    }

    def importing(*arguments: Any) -> object:
        module = __import__(*arguments)
        if module.__name__ != "PIL":
            return module
        return SimpleNamespace(vars(module), Image=SimpleNamespace(vars(Image) | ours))

    spec = importlib.util.find_spec(f"PIL.{PLUGINS[format_name]}ImagePlugin")
    assert spec and spec.loader
    plugin = importlib.util.module_from_spec(spec)
    vars(plugin)["__builtins__"] = vars(builtins) | {"__import__": importing}
    spec.loader.exec_module(plugin)
    factory, accepts = readers[format_name]
    if format_name == "TIFF":  # `getexif` asserts that the image is of the stock class.
        factory = type(factory.__name__, (factory, TiffImagePlugin.TiffImageFile), {})
    return factory, accepts


def _identify(file: BinaryIO, name: object) -> ImageFile.ImageFile:
    # `Image.open` would hand EPS to Ghostscript.
    start = file.read(32)
    file.seek(0)
    for format_name in PLUGINS:
        factory, accepts = _reader(format_name)
        # AVIF and HEIF files can start alike; only an AVIF lists that brand.
        if accepts(start) is True and (format_name != "AVIF" or b"avi" in start):
            return factory(file, "")
    if start[4:8] == b"ftyp" and start[8:10] in (b"he", b"mi", b"ms"):
        from pillow_heif import HeifImageFile

        return HeifImageFile(file)
    if not start:
        raise NotAnImageError(name, "the file is empty")
    raise NotAnImageError(name, f"it is not a {', '.join(PLUGINS)} or HEIF image")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` would clip these at 255.
        levels = np.asarray(image)
        clear = levels == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(clear, 255, levels >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no agreed brightness range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")
