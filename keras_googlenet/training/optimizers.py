"""Muon for convolutions, which learns far more from each of a short run's few steps than Adam."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_googlenet.models.layers import register

# The Newton-Schulz polynomial of Jordan et al., "Muon" (2024).
POLYNOMIAL = (3.4445, -4.7750, 2.0315)
ITERATIONS = 4
HURRY = 5


@register
class ConvMuon(keras.optimizers.Adam):
    """Gives each convolution kernel an orthogonalised step, and all other weights Adam's.

    Keras's own Muon leaves convolutions to Adam.

    Args:
        learning_rate: A kernel's step as a share of its own size, so that one rate suits layers
            of any scale.
        adam_share: Adam's rate as a share of `learning_rate`.
        hurried: Layers whose names start so are new, and learn `HURRY` times as fast.
    """

    def __init__(
        self,
        learning_rate: Any = 5e-3,
        adam_share: float = 0.1,
        hurried: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.adam_share, self.hurried = adam_share, tuple(hurried)

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: tf.Tensor) -> None:
        if getattr(variable, "path", variable.name).startswith(self.hurried):
            learning_rate *= HURRY
        if len(variable.shape) != 4:
            super().update_step(gradient, variable, learning_rate * self.adam_share)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        average = self.beta_1 * momentum + gradient
        self.assign(momentum, average)
        step = _orthogonalize(
            tf.reshape(gradient + self.beta_1 * average, (-1, variable.shape[-1]))
        )
        # Every step has the same size, so momentum alone would move an idle kernel for ever.
        size = learning_rate * tf.norm(variable) * tf.sign(tf.norm(gradient))
        self.assign_sub(variable, tf.reshape(size * step, variable.shape))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"adam_share": self.adam_share, "hurried": self.hurried}


def _orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Brings a matrix's singular values near each other, and its norm to 1."""
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(_newton_schulz(tf.transpose(matrix)))
    return _newton_schulz(matrix)


# One trace serves kernels of every shape, which halves the wait for a training's first step.
@tf.function(input_signature=[tf.TensorSpec((None, None))], autograph=False)
def _newton_schulz(tall: tf.Tensor) -> tf.Tensor:
    """Iterates on the small square Gram matrix."""
    # With less, the squares of a faded momentum underflow, and the polynomial explodes.
    tall /= tf.norm(tall) + 1e-12
    gram = tf.matmul(tall, tall, transpose_a=True)
    identity, total = tf.eye(tf.shape(gram)[0]), None
    for remaining in reversed(range(ITERATIONS)):
        factor = POLYNOMIAL[0] * identity + POLYNOMIAL[1] * gram + POLYNOMIAL[2] * gram @ gram
        total = factor if total is None else total @ factor
        if remaining:
            gram = factor @ gram @ factor
    step = tall @ total
    return step / (tf.norm(step) + 1e-12)
