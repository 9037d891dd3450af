"""`images` in TensorFlow ops, since a stock TF Serving has nowhere else to read a photo.

It takes JPEG and PNG. TensorFlow's GIF and BMP decoders get transparency and palettes wrong, and
older servers have no others, so those are refused.
"""

import functools
import math

import tensorflow as tf

from keras_googlenet.conversion.signatures import JPEG, LARGE_PNG, MAX_PNG_PIXELS, PNG, WRONG_FORMAT
from keras_googlenet.core.spec import CENTRE, ModelSpec
from keras_googlenet.images import decoding, framing

APP1, START_OF_SCAN = b"\xff\xe1", b"\xff\xda"
EXIF_HEADER = b"Exif\0\0"
TIFF_HEADERS = [b"MM\0*", b"II*\0", b"MM*\0", b"II\0*"]
ORIENTATION_TAG = 0x0112
JPEG_RATIOS = (1, 2, 4, 8)
LARGE_JPEG = f"The JPEG is over the limit of {decoding.MAX_PIXELS // 10**6} megapixels."


def load_pixels(content: tf.Tensor, spec: ModelSpec) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns an encoded file's float32 pixels, and the upright photo's width and height."""
    is_jpeg = _starts(content, 0, JPEG)
    known = tf.Assert(is_jpeg | _starts(content, 0, PNG), [WRONG_FORMAT])
    with tf.control_dependencies([known]):
        image, exif, shape = tf.cond(
            tf.identity(is_jpeg),
            lambda: (
                _decode_jpeg(content, max(framing.covered(spec))),
                jpeg_exif(content),
                tf.image.extract_jpeg_shape(content, tf.int64)[:2],
            ),
            lambda: (
                _decode_png(content),
                png_chunk(content, b"eXIf"),
                tf.stack([_number(content, 20, 4), _number(content, 16, 4)]),
            ),
        )
    code = orientation(exif)
    sides = tf.cast(tf.where(code >= 5, shape, shape[::-1]), tf.float32)
    return _frame(_upright(image, code), spec), tf.ensure_shape(sides, [2])


def jpeg_exif(content: tf.Tensor) -> tf.Tensor:
    """Returns a JPEG's EXIF block, or an empty string."""

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return _starts(content, at, APP1) & _starts(content, at + 4, EXIF_HEADER)

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        ended = (_slice(content, at, 1) == b"") | _starts(content, at, START_OF_SCAN)
        return ~ended & ~is_exif(at)

    def next_segment(at: tf.Tensor) -> list[tf.Tensor]:
        # Decoders step over padding, stray bytes and the markers that have no length.
        marker = _number(content, at, 2)
        sized = (marker >= 0xFFC0) & (marker < 0xFFFF) & ((marker < 0xFFD0) | (marker > 0xFFD9))
        return [at + tf.where(sized, 2 + _number(content, at + 2, 2), tf.constant(1, tf.int64))]

    (at,) = tf.while_loop(
        goes_on, next_segment, [tf.constant(2, tf.int64)], maximum_iterations=4096
    )
    with tf.control_dependencies([tf.Assert(~goes_on(at), ["The JPEG's header is damaged."])]):
        block = _slice(content, at + 10, _number(content, at + 2, 2) - 8)
        return tf.where(is_exif(at), block, b"")


def png_chunk(content: tf.Tensor, kind: bytes) -> tf.Tensor:
    """Returns a PNG's first chunk of a kind, or an empty string."""
    length = tf.cast(tf.strings.length(content), tf.int64)
    (at,) = tf.while_loop(
        lambda at: (at < length) & ~_starts(content, at + 4, kind),
        lambda at: [at + 12 + _number(content, at, 4)],
        [tf.constant(len(PNG), tf.int64)],
        maximum_iterations=16384,
    )
    return _slice(content, at + 8, _number(content, at, 4))


def orientation(exif: tf.Tensor) -> tf.Tensor:
    """Returns the EXIF orientation, 1 to 8. It is 1 where there is none or it makes no sense."""
    # Some programs copy the JPEG's header into a PNG.
    exif = tf.where(_starts(exif, 0, EXIF_HEADER), _slice(exif, len(EXIF_HEADER), 2**31), exif)
    little = _starts(exif, 0, b"II")
    directory = _number(exif, 4, 4, little)
    length = 12 * _number(exif, directory, 2, little)
    table = tf.io.decode_raw(_slice(exif, directory + 2, length), tf.uint8)
    entries = tf.reshape(table[: tf.size(table) // 12 * 12], (-1, 12))
    tags, kinds, counts, short, long = (
        _integers(entries[:, a:b], little) for a, b in ((0, 2), (2, 4), (4, 8), (8, 10), (8, 12))
    )
    # It should be one unsigned 16-bit number; some cameras write a signed one, or 32 bits.
    is_short = ((kinds == 3) | (kinds == 8)) & ((counts == 1) | (counts == 2))
    is_long = ((kinds == 4) | (kinds == 9)) & (counts == 1)
    values = tf.where(is_long, long, short)
    found = (tags == ORIENTATION_TAG) & (is_short | is_long) & (values <= 8)
    sound = tf.reduce_any(_slice(exif, 0, 4) == TIFF_HEADERS)
    sound &= tf.size(table, tf.int64) == length  # Pillow ignores a table that is cut off.
    return tf.maximum(tf.reduce_max(tf.where(found & sound, values, 1)), 1)


def _decode_jpeg(content: tf.Tensor, short_side: int) -> tf.Tensor:
    shape = tf.image.extract_jpeg_shape(content, tf.int64)
    with tf.control_dependencies([_within(shape[0], shape[1], decoding.MAX_PIXELS, LARGE_JPEG)]):
        room = tf.reduce_min(shape[:2]) // math.ceil(short_side * decoding.DRAFT_MARGIN)
    decode = functools.partial(
        tf.io.decode_jpeg, content, channels=3, dct_method="INTEGER_ACCURATE"
    )
    choice = tf.reduce_sum(tf.cast(room >= JPEG_RATIOS[1:], tf.int32))
    return tf.switch_case(choice, [functools.partial(decode, ratio=ratio) for ratio in JPEG_RATIOS])


def _decode_png(content: tf.Tensor) -> tf.Tensor:
    def over_white() -> tf.Tensor:
        pixels = tf.io.decode_png(content, channels=4)
        ink = tf.cast(255 - pixels[..., :3], tf.int32) * tf.cast(pixels[..., 3:], tf.int32)
        return 255 - tf.cast((ink + 127) // 255, tf.uint8)

    # Asked for alpha that a file of under 8 bits lacks, TensorFlow makes it all but clear.
    has_alpha = (_number(content, 25, 1) >= 4) | (png_chunk(content, b"tRNS") != b"")
    height, width = _number(content, 20, 4), _number(content, 16, 4)
    with tf.control_dependencies([_within(height, width, MAX_PNG_PIXELS, LARGE_PNG)]):
        return tf.cond(
            tf.identity(has_alpha), over_white, lambda: tf.io.decode_png(content, channels=3)
        )


def _within(height: tf.Tensor, width: tf.Tensor, limit: int, message: str) -> tf.Operation:
    return tf.Assert(tf.cast(height, tf.float64) * tf.cast(width, tf.float64) <= limit, [message])


def _upright(image: tf.Tensor, code: tf.Tensor) -> tf.Tensor:
    image = tf.cond(code >= 5, lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    for axis, codes in enumerate(([3, 4, 7, 8], [2, 3, 6, 7])):
        image = tf.cond(
            tf.reduce_any(code == codes),
            functools.partial(tf.reverse, image, [axis]),
            functools.partial(tf.identity, image),
        )
    return image


def _frame(image: tf.Tensor, spec: ModelSpec) -> tf.Tensor:
    size, sides = spec.size, tf.cast(tf.shape(image)[:2], tf.float64)
    full = tf.constant(size, tf.float64)
    if spec.framing == CENTRE:
        full = tf.round(sides * tf.reduce_max(framing.covered(spec) / sides))
    pixels = tf.raw_ops.ScaleAndTranslate(
        images=image[None],
        size=size,
        scale=tf.cast(full / sides, tf.float32),
        translation=-tf.cast((full - size) // 2, tf.float32),
        kernel_type="triangle",
        antialias=True,
    )
    return tf.ensure_shape(tf.round(pixels[0]), (*size, 3))


def _slice(content: tf.Tensor, at: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """Returns the bytes at an offset. Past the end there are none."""
    at = tf.minimum(tf.cast(at, tf.int64), tf.cast(tf.strings.length(content), tf.int64))
    return tf.strings.substr(content, at, tf.maximum(tf.cast(length, tf.int64), 0))


def _starts(content: tf.Tensor, at: tf.Tensor | int, prefix: bytes) -> tf.Tensor:
    return _slice(content, at, len(prefix)) == prefix


def _number(
    content: tf.Tensor, at: tf.Tensor | int, length: int, little: tf.Tensor | bool = False
) -> tf.Tensor:
    """Reads an unsigned integer. Missing bytes count as zero."""
    return _integers(
        tf.io.decode_raw(_slice(content, at, length), tf.uint8, fixed_length=length), little
    )


def _integers(digits: tf.Tensor, little: tf.Tensor | bool) -> tf.Tensor:
    places = tf.constant([256**place for place in range(digits.shape[-1])], tf.int64)
    return tf.reduce_sum(tf.cast(digits, tf.int64) * tf.where(little, places, places[::-1]), -1)
