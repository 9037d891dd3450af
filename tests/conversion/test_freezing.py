import keras
import numpy as np
import tensorflow as tf

from keras_googlenet.conversion import freezing
from keras_googlenet.conversion.predictors import SavedModelPredictor
from keras_googlenet.conversion.saved_model import write_saved_model
from keras_googlenet.core.spec import Hints
from tests.support import spec


def test_only_a_large_dense_kernel_stays_a_variable_and_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(freezing, "MAX_CONSTANT_VALUES", 50)
    image = keras.Input((32, 32, 3))
    features = keras.layers.Conv2D(4, 3)(keras.layers.Rescaling(1 / 255)(image))
    model = keras.Model(image, keras.layers.Dense(3, "softmax")(keras.layers.Flatten()(features)))
    pixels = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)

    function = freezing.freeze(model, tf.TensorSpec(pixels.shape, tf.uint8))
    assert [variable.shape for variable in function.variables] == [(3600, 3)]

    write_saved_model(model, spec(model.input_shape[1]), tmp_path / "saved")
    answers = SavedModelPredictor(tmp_path / "saved", Hints()).run(list(pixels))
    np.testing.assert_allclose(answers, model.predict_on_batch(pixels), atol=1e-5)
