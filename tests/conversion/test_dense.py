import json
import subprocess

import keras
import numpy as np
import pytest

from keras_googlenet.conversion import tflite
from keras_googlenet.conversion.checks import count_partitions
from keras_googlenet.graph.reading import read
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.lite import Classifier
from tests.support import RUNTIMES, ended, noise, randomize

PIXELS = noise(4, 8)
OLD = """
import json, sys
from tflite_runtime.interpreter import Interpreter
import numpy as np
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.uint8(json.load(sys.stdin)))
interpreter.invoke()
print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist())
"""


@pytest.fixture(scope="module")
def model():
    """Dense layers on a map, with no bias and with an activation."""
    layers = keras.layers
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(8, 3), layers.Dense(64), layers.Flatten()]
    stack += [layers.Dense(16, "relu", use_bias=False), layers.Dense(3)]
    return ended(read(randomize(keras.Sequential([keras.Input((8, 8, 3)), *stack]))))


def run(content):
    return Classifier(content, ["a", "b", "c"]).run(list(PIXELS))


def test_convolutions_take_the_dense_layers_place_at_no_cost(model, monkeypatch):
    content = tflite.convert(model, "int8", PIXELS)
    monkeypatch.setattr(tflite, "dense_as_convolution", lambda _: None)
    stock = tflite.convert(model, "int8", PIXELS)
    ours, theirs = read_contents(content), read_contents(stock)
    assert "FULLY_CONNECTED" in theirs.ops.keys() - ours.ops.keys()
    assert (ours.cost.macs, count_partitions(content)) == (theirs.cost.macs, 1)
    np.testing.assert_allclose(run(content), run(stock), atol=1e-6)


@pytest.mark.runtimes
@pytest.mark.parametrize("quantization", ["int8", "float16", "dynamic", "float32"])
def test_tflite_2_7_is_right_or_refuses_the_file(quantization, model, tmp_path):
    content = tflite.convert(model, quantization, PIXELS)
    (tmp_path / "model.tflite").write_bytes(content)
    words = [RUNTIMES / "old/bin/python", "-c", OLD, tmp_path / "model.tflite"]
    old = subprocess.run(words, input=str(PIXELS[:1].tolist()), capture_output=True, text=True)
    if quantization == "dynamic" and "Didn't find op for builtin opcode" in old.stderr:
        return
    assert not old.returncode, old.stderr
    np.testing.assert_allclose(json.loads(old.stdout), run(content)[:1], atol=0.02)
