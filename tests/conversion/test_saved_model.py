import contextlib
import functools
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_googlenet as kg
from keras_googlenet.conversion import graph_decoding
from keras_googlenet.images import decoding, framing
from tests.images.test_decoding import PHOTO, STORED, distance, encoded, huge_png, turned
from tests.support import assert_same_answers, draw, spec

CLEAR = PHOTO.copy()
CLEAR.putalpha(Image.linear_gradient("L").resize(PHOTO.size))
GREY_16 = Image.fromarray(np.asarray(PHOTO.convert("L"), np.uint16) // 64 * 64 * 257)
SIDEWAYS = Image.Exif()
SIDEWAYS[0x0112] = 6


def png_with(kind, data):
    content, chunk = encoded(PHOTO, "PNG"), kind + data
    chunk = struct.pack(">I", len(data)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content[:33] + chunk + content[33:]


FILES = {
    "stray-bytes": turned(6, "JPEG").replace(b"\xff\xe1", b"\0\7\xff\0\xff\xd0\xff\xff\xe1", 1),
    "CMYK-without-Adobe": encoded(PHOTO.convert("CMYK"), "JPEG").replace(b"Adobe", b"Other"),
    "PNG-Exif-header": png_with(b"eXIf", SIDEWAYS.tobytes()),
    "PNG-raw-profile": png_with(
        b"tEXt", b"Raw profile type exif\0\nexif\n32\n" + SIDEWAYS.tobytes().hex().encode()
    ),
    "PNG-16-clear": encoded(GREY_16, "PNG", transparency=64 * 257),
    **{f"{kind}-{code}": turned(code, kind) for kind in ("JPEG", "PNG") for code in STORED},
    **{f"JPEG-{mode}": encoded(PHOTO.convert(mode), "JPEG") for mode in ("L", "CMYK")},
    **{f"PNG-{mode}": encoded(CLEAR.convert(mode), "PNG") for mode in ("RGBA", "LA", "P", "1")},
    "PNG-4-bit": encoded(PHOTO.quantize(16), "PNG", bits=4),
    "PNG-4-bit-clear": encoded(PHOTO.quantize(16), "PNG", bits=4, transparency=3),
    "PNG-16": encoded(Image.fromarray(np.asarray(PHOTO.convert("L"), np.uint16) * 257), "PNG"),
    "large": encoded(draw("red", 1, (1001, 1503)), "JPEG"),
    "small": encoded(draw("red", 1, (31, 20)), "JPEG"),
}


@functools.cache
def loader(chosen):
    return tf.function(
        lambda content: graph_decoding.load_pixels(content, spec(64, framing=chosen)),
        [tf.TensorSpec((), tf.string)],
        autograph=False,
    )


def load_pixels(content, chosen="whole"):
    return loader(chosen)(content)


@pytest.mark.parametrize("chosen", ["whole", "centre"])
@pytest.mark.parametrize("name", FILES)
def test_the_graph_sees_what_predict_sees(name, chosen):
    expected = framing.load_pixels(FILES[name], spec(64, framing=chosen))
    pixels, sides = load_pixels(FILES[name], chosen)
    assert distance(pixels, expected) < 0.6
    assert (
        tuple(sides.numpy())
        == decoding.geometry(FILES[name])[0]
        == decoding.decode(FILES[name]).size
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "JPEG or a PNG"),
        (encoded(PHOTO, "WEBP"), "JPEG or a PNG"),
        (huge_png(), "megapixels"),
        (FILES["large"][:3000], "(?i)jpeg"),
        (FILES["JPEG-6"].replace(b"\xff\xe1", bytes(5000) + b"\xff\xe1", 1), "damaged"),
    ],
    ids=["empty", "webp", "huge", "truncated", "endless header"],
)
def test_what_the_graph_cannot_read_is_refused(content, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        load_pixels(content)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(20, 56), st.binary(min_size=1, max_size=4))
def test_damaged_exif_is_refused_or_read_as_predict_reads_it(at, junk):
    content = FILES["JPEG-6"][:at] + junk + FILES["JPEG-6"][at + len(junk) :]
    with contextlib.suppress(tf.errors.InvalidArgumentError, decoding.UnreadableImageError):
        assert distance(load_pixels(content)[0], framing.load_pixels(content, spec(64))) < 0.6


def test_all_signatures_answer_as_predict_does(bundle):
    model, loaded = kg.open_model(bundle / "model.keras"), tf.saved_model.load(bundle / "serving/1")
    files = list(FILES.values())
    expected = np.array(list(model.probabilities(files)))
    result = loaded.signatures["serving_default"](image_bytes=tf.constant(files))
    assert_same_answers(result["probabilities"].numpy(), expected)
    assert result["labels"][0, 0].numpy() == b"red"
    assert result["sure"].numpy().tolist() == (expected.max(1) >= model.spec.sure_from[0]).tolist()
    saved = SavedModel.FromString((bundle / "serving/1/saved_model.pb").read_bytes())
    assert saved.meta_graphs[0].signature_def["classify"].method_name.endswith("/classify")
    np.testing.assert_allclose(
        list(kg.open_model(bundle / "serving").probabilities(files)), expected, atol=1e-4
    )


def test_one_photo_never_meets_onednns_reference_convolution(bundle):
    code = (
        "import sys, numpy, keras_googlenet as kg\n"
        "for path in sys.argv[1:]: kg.open_model(path).predict(numpy.zeros((64, 64), 'uint8'))"
    )
    words = [sys.executable, "-c", code, bundle / "model.keras", bundle / "serving/1"]
    log = subprocess.check_output(words, env=os.environ | {"ONEDNN_VERBOSE": "1"}, text=True)
    if ",convolution," not in log:
        pytest.skip("this build of TensorFlow has no oneDNN")
    assert ",convolution,ref" not in log


def test_a_saved_model_that_writes_files_is_not_loaded(tmp_path):
    module = tf.Module()
    module.run = tf.function(
        lambda x: (tf.io.write_file(str(tmp_path / "proof"), "x"), x)[1], [tf.TensorSpec(())]
    )
    tf.saved_model.save(module, tmp_path)
    with pytest.raises(kg.UsageError, match="WriteFile"):
        kg.open_model(tmp_path)
