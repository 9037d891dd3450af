"""Polyak averaging: what is scored and kept is a running mean of the weights being trained."""

from typing import Any

import keras
import tensorflow as tf


class PolyakAverage(keras.callbacks.Callback):
    """Puts averaged weights in the model for validation, and for the callbacks listed before it.

    Batch norm's statistics are averaged too, so they fit the weights. Keras's `use_ema` leaves
    them out.
    """

    def __init__(self, model: keras.Model, decay: float) -> None:
        super().__init__()
        self.live = [w for w in model.weights if w.trainable or w.name.startswith("moving_")]
        self.averages = [tf.Variable(weight.numpy(), trainable=False) for weight in self.live]
        self.decay = decay
        self._update = tf.function(self._step, autograph=False)

    def _step(self) -> None:
        # A short memory at first lets the random starting weights drop out of the mean.
        steps = tf.cast(self.model.optimizer.iterations, tf.float32)
        rate = tf.maximum(1 - self.decay, 9 / (10 + steps))
        for average, weight in zip(self.averages, self.live, strict=True):
            average.assign_add(rate * (tf.convert_to_tensor(weight.value) - average))

    def _swap(self) -> None:
        for average, weight in zip(self.averages, self.live, strict=True):
            held = weight.numpy()
            weight.assign(average.numpy())
            average.assign(held)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._update()

    def on_test_begin(self, logs: Any = None) -> None:
        self._swap()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._swap()
