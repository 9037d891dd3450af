"""The layers that Keras lacks. Export rewrites all of them into stock layers."""

from typing import Any

import keras
import tensorflow as tf

register = keras.saving.register_keras_serializable("keras_googlenet")


@register
class LocalResponseNormalization(keras.layers.Layer):
    """Divides each channel by `(bias + alpha * sum of its neighbours' squares) ** beta`.

    The defaults are Caffe's GoogLeNet in TensorFlow's terms: Caffe divides its alpha of 1e-4 by
    the window's 5 channels.
    """

    def __init__(
        self,
        radius: int = 2,
        bias: float = 1.0,
        alpha: float = 2e-5,
        beta: float = 0.75,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.radius, self.bias, self.alpha, self.beta = radius, bias, alpha, beta

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if not x.shape[0] and tf.distribute.has_strategy():
            # A replica's share of the last batch may be empty, on which cuDNN aborts the process.
            rows = tf.shape(x)[0]
            padded = tf.pad(x, [(0, tf.maximum(1 - rows, 0)), (0, 0), (0, 0), (0, 0)])
            return tf.ensure_shape(self._normalize(padded)[:rows], x.shape)
        return self._normalize(x)

    def _normalize(self, x: tf.Tensor) -> tf.Tensor:
        settings = (self.radius, self.bias, self.alpha, self.beta)
        # The CPU kernel has no bfloat16 form.
        return tf.cast(
            tf.nn.local_response_normalization(tf.cast(x, tf.float32), *settings), x.dtype
        )

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("radius", "bias", "alpha", "beta")}
        return super().get_config() | settings


@register
class QuickDepthwiseConv2D(keras.layers.DepthwiseConv2D):
    """A depthwise convolution for few channels, computed as an ordinary one.

    On a CPU, the gradient of TensorFlow's depthwise op takes a third of a whole training step.
    """

    exported_as = keras.layers.DepthwiseConv2D

    def call(self, x: tf.Tensor) -> tf.Tensor:
        height, width, channels, _ = self.kernel.shape
        own_channel = tf.eye(channels, dtype=x.dtype)[:, :, None]
        kernel = tf.reshape(
            own_channel * self.kernel[:, :, :, None, :], (height, width, channels, -1)
        )
        y = tf.nn.conv2d(x, kernel, self.strides, self.padding.upper())
        return self.activation(y + self.bias if self.use_bias else y)


@register
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """Batch norm for feature maps, on TensorFlow's fused kernel.

    Its moving statistics start as a plain average of the batches so far. Keras's start from 0 and
    1, which makes a short run predict a single class.
    """

    def __init__(self, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(momentum=momentum, **kwargs)

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.batches = self.add_weight(
            name="batches", shape=(), initializer="zeros", trainable=False, autocast=False
        )

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        learning = bool(training and self.trainable)
        moving = () if learning else (self.moving_mean.value, self.moving_variance.value)
        y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            x,
            self.gamma.value,
            self.beta.value,
            *moving,
            epsilon=self.epsilon,
            is_training=learning,
        )
        if learning:
            seen = tf.size(x) > 0  # The statistics of a replica's empty batch are NaN.
            batches = self.batches + 1
            step = tf.maximum(1 - self.momentum, 1 / batches)
            self.batches.assign(batches)
            for average, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
                average.assign_add(tf.where(seen, step * (value - average), 0.0))
        return y
