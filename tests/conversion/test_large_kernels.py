import keras
import numpy as np
import pytest

from keras_googlenet.conversion import freezing
from keras_googlenet.conversion.checks import check_file
from keras_googlenet.conversion.large_kernels import large_layers
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.graph.reading import read
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.lite import LiteModel
from tests.support import ended, noise, randomize


@pytest.mark.parametrize("quantization", ["int8", "dynamic", "float16", "float32"])
def test_a_kernel_that_is_held_back_gives_the_converters_own_result(quantization, monkeypatch):
    x = image = keras.Input((16, 16, 3))
    x = keras.layers.Flatten()(keras.layers.Conv2D(4, 3)(keras.layers.Rescaling(1 / 255)(x)))
    for units, bias in ((96, True), (96, False), (96, True)):
        x = keras.layers.Dense(units, "relu", use_bias=bias)(x)
    model = randomize(keras.Model(image, keras.layers.Dense(3)(x)))
    kernel = model.layers[4].kernel
    kernel.assign(kernel.numpy() * (np.arange(96) > 0))  # A dead unit, which has only its bias.
    graph, pixels = ended(read(model)), noise(8, 16)
    usual = convert(graph, quantization, pixels)
    monkeypatch.setattr(freezing, "MAX_CONSTANT_VALUES", 1000)
    assert len(large_layers(graph)) == 3
    ours = convert(graph, quantization, pixels)

    answers = [LiteModel(content, list("abc")).run([*pixels]) for content in (usual, ours)]
    np.testing.assert_allclose(*answers, atol=0.01 if quantization == "int8" else 1e-4)
    assert read_contents(ours) == read_contents(usual)
    assert len(ours) == pytest.approx(len(usual), rel=0.03)
    assert all(check.passed for check in check_file(ours, quantization, 1e9, True, True))
