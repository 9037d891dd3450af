"""Traces a model for inference, with its weights as constants."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def freeze(model: keras.Model, pixels: tf.TensorSpec) -> Any:
    """Returns a concrete function from `pixels` to a list of the model's one output.

    With weights in variables, oneDNN runs a batch of one through its reference convolution,
    which is hundreds of times slower.
    """
    function = tf.function(
        lambda image: model(tf.cast(image, tf.float32), training=False), autograph=False
    )
    return convert_variables_to_constants_v2(function.get_concrete_function(pixels))
