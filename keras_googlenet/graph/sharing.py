"""Lets graphs and the models built from them share one copy of their weights.

That is safe: views are read-only, and TensorFlow copies a shared tensor before it changes it.
"""

import keras
import numpy as np
import tensorflow as tf


class _Owner:
    """Is the `base` of a view, and keeps its memory alive."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self.tensor, self.array = tensor, np.asarray(tensor)
        self.__array_interface__ = self.array.__array_interface__


def view_of(weight: keras.Variable) -> np.ndarray:
    tensor = tf.convert_to_tensor(weight.value)
    return np.asarray(_Owner(tensor)) if tensor.dtype == tf.float32 else np.array(tensor)


def tensor_behind(array: np.ndarray) -> tf.Tensor | np.ndarray:
    """Undoes `view_of`. Any other array, a part of a view included, is returned as it is."""
    return array.base.tensor if isinstance(array.base, _Owner) else array
