import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_googlenet.images import decoding, framing
from tests.support import draw, spec

PHOTO = draw((220, 50, 40), 0)
# How a camera stores an upright picture under each EXIF orientation.
T = Image.Transpose
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def turned(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(PHOTO.transpose(STORED[orientation]), kind, exif=exif, quality=95)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_undone(orientation, kind):
    assert distance(decoding.decode(turned(orientation, kind)), PHOTO) < 3


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("JPEG", "CMYK"),
        ("BMP", "P"),
        ("GIF", "P"),
        ("TIFF", "RGB"),
        ("AVIF", "RGB"),
        ("WEBP", "RGB"),
        ("PNG", "RGBA"),
    ],
)
def test_formats_are_read_by_content(kind, mode, tmp_path):
    image = PHOTO.quantize() if mode == "P" else PHOTO.convert(mode)
    (path := tmp_path / "misnamed.jpg").write_bytes(encoded(image, kind))
    assert distance(decoding.decode(path), PHOTO) < 5


def test_hidden_pixels_do_not_show_through_alpha():
    image = Image.new("RGBA", (4, 4), (255, 0, 0, 0))
    image.putpixel((0, 0), (0, 0, 0, 128))
    result = decoding.decode(encoded(image, "PNG"))
    assert (result.getpixel((0, 0)), result.getpixel((1, 1))) == ((127, 127, 127), (255, 255, 255))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bit_grey_is_scaled_not_clipped(kind):
    ramp = np.arange(256, dtype=np.uint16)[None]
    assert np.array_equal(
        np.asarray(decoding.decode(encoded(Image.fromarray(ramp * 257), kind)))[..., 0], ramp
    )


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read():
    content = encoded(Image.new("L", (16320, 12240), 99), "JPEG")
    assert np.all(framing.load_pixels(content, spec(224)) == 99)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", decoding.PLUGINS)
def test_our_limit_holds_for_each_format_and_pillows_for_the_users_program(kind, monkeypatch):
    content, openers = encoded(PHOTO, kind), Image.OPEN.copy()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    decoding._reader.cache_clear()
    assert decoding.decode(content).size == PHOTO.size
    assert openers.items() <= Image.OPEN.items()
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(content))
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100)
    with pytest.raises(decoding.UnreadableImageError, match="96x80 is over the limit"):
        decoding.decode(content)


def huge_png(side=20000):
    header = b"IHDR" + struct.pack(">II", side, side) + bytes([8, 2, 0, 0, 0])
    content = encoded(PHOTO, "PNG")
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"%!PS-Adobe-3.0 EPSF", "not a JPEG"),
        (encoded(PHOTO, "JPEG")[:900], "truncated"),
        (huge_png(), "limit of 256 megapixels"),
    ],
    ids=["empty", "eps", "truncated", "huge"],
)
def test_a_bad_file_is_named_with_the_reason(content, reason, tmp_path):
    (path := tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(decoding.UnreadableImageError, match=f"bad.jpg.*{reason}"):
        decoding.decode(path)


@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF"]),
    st.integers(0, 200),
    st.binary(min_size=1, max_size=4),
)
def test_damage_gives_a_picture_or_our_error(kind, at, junk):
    content = encoded(PHOTO, kind)
    try:
        assert decoding.decode(content[:at] + junk + content[at + len(junk) :]).mode == "RGB"
    except decoding.UnreadableImageError as error:
        assert error.reason


@given(st.integers(20, 500), st.integers(20, 500))
def test_the_crop_equals_resizing_and_then_cutting(width, height):
    image = draw((0, 0, 0), 1, (width, height))
    scale = 128 / min(width, height)
    whole = np.asarray(
        image.resize((round(width * scale), round(height * scale)), Image.Resampling.BILINEAR)
    )
    top, left = ((side - 112) // 2 for side in whole.shape[:2])
    assert (
        distance(
            framing.frame(image, spec(112, framing="centre")),
            whole[top : top + 112, left : left + 112],
        )
        < 0.05
    )


def test_the_quick_decode_of_a_large_jpeg_is_close_to_the_full_one():
    content = encoded(draw((0, 0, 0), 1, (4000, 3000)), "JPEG")
    assert decoding.decode(content, 256).size == (500, 375)
    assert (
        distance(
            framing.load_pixels(content, spec(224)),
            framing.frame(decoding.decode(content), spec(224)),
        )
        < 1
    )


def test_heif_is_read_upright():
    import pillow_heif

    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(PHOTO.transpose(STORED[6])).save(file, exif=exif.tobytes(), quality=95)
    assert distance(decoding.decode(file.getvalue()), PHOTO) < 3


def test_real_files_look_like_their_siblings(real_data):
    folder = real_data / "formats"
    pixels = {
        p.name: framing.load_pixels(p, spec(64))
        for p in folder.glob("*/*")
        if "LICENSE" not in p.name
    }
    assert all(picture.std() > 5 for picture in pixels.values())
    for prefix, reference in [
        ("hopper", "hopper.png"),
        ("Landscape", "Landscape_1.jpg"),
        ("pil_sample", "pil_sample_rgb.jpg"),
    ]:
        siblings = [name for name in pixels if name.startswith(prefix) and "gray" not in name]
        assert len(siblings) > 1
        assert max(distance(pixels[name], pixels[reference]) for name in siblings) < 8, prefix
