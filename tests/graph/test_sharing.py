import keras
import numpy as np
import pytest

from keras_googlenet.graph.building import build
from keras_googlenet.graph.reading import read
from tests.support import noise, tiny_network


@pytest.mark.parametrize("trained", [0, 1], ids=["original", "copy"])
def test_training_a_model_changes_none_that_shares_its_weights(trained):
    original = tiny_network(auxiliary=False)
    graph, pixels = read(original), noise(8)
    models = [original, build(graph)]
    assert np.shares_memory(graph.output.kernel, read(models[1]).output.kernel)
    before = [np.array(weight) for node in graph.nodes for weight in node.weights]
    answers = original(pixels).numpy()

    models[trained].compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    models[trained].fit(pixels, np.zeros(8), verbose=0)
    assert abs(models[trained](pixels).numpy() - answers).max() > 0.01
    np.testing.assert_allclose(models[1 - trained](pixels), answers, atol=1e-6)
    np.testing.assert_equal([weight for node in graph.nodes for weight in node.weights], before)


def test_a_changed_view_is_loaded_as_it_is():
    graph = read(keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Dense(3, name="last")]))
    kernel, bias = graph["last"].weights
    turned = build(graph.update(graph["last"].with_weights(kernel.T, bias)))
    np.testing.assert_array_equal(turned.get_weights()[0], kernel.T)
    with pytest.raises(ValueError, match="read-only"):
        kernel *= 2
