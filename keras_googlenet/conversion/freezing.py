"""Traces a model for inference, with its weights as constants."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_googlenet.graph.sharing import view_of

# TensorFlow copies a graph's constants dozens of times, so VGG's dense layers would take 20 GB.
MAX_CONSTANT_VALUES = 4_000_000


def freeze(
    model: keras.Model,
    *inputs: tf.TensorSpec,
    given: dict[str, keras.Variable] | None = None,
    constant: Callable[[np.ndarray], tf.Tensor] = tf.constant,
) -> Any:
    """Returns a concrete function from `inputs` to a list of the model's outputs.

    With a kernel in a variable, oneDNN runs a batch of one through its reference convolution,
    which is hundreds of times slower. Only large dense layers stay in variables. The kernels in
    `given` become further inputs of those names, with a row for each unit.
    """
    given = given or {}
    values = [
        (weight, view_of(weight))
        for weight in model.weights
        if weight.ndim == 4 or math.prod(weight.shape) <= MAX_CONSTANT_VALUES
    ]

    def answer(*tensors: tf.Tensor) -> list[tf.Tensor]:
        floats = [tf.cast(tensor, tf.float32) for tensor in tensors[: len(inputs)]]
        kernels = zip(given.values(), map(tf.transpose, tensors[len(inputs) :]), strict=True)
        constants = [(weight, constant(value)) for weight, value in values]
        with keras.StatelessScope([*constants, *kernels]):
            return list(tf.nest.flatten(model(floats if floats[1:] else floats[0], training=False)))

    more = [tf.TensorSpec(tuple(kernel.shape)[::-1], name=name) for name, kernel in given.items()]
    return tf.function(answer, autograph=False).get_concrete_function(*inputs, *more)
