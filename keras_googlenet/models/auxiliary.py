"""A functional model with training-only heads that trains like a one-output model."""

from typing import Any

import keras
import tensorflow as tf

from keras_googlenet.core.errors import UsageError
from keras_googlenet.models.layers import register

MAIN = "main"
CLASS_HEAD = "_classes"
AUXILIARY_WEIGHT = 0.3


@register
class AuxiliaryModel(keras.Model):
    """A model whose outputs are `{"main": ..., <auxiliary head>: ...}`.

    Compile and fit it as if it had only the main output: one loss, one label per image,
    `class_weight`, and metrics under their usual names. The loss is main + 0.3 x each auxiliary
    head. Metrics and `predict` use the main output alone; calling the model gives all of them.
    """

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        total = 0.0
        for name, output in y_pred.items():
            loss = super().compute_loss(x, y, output, sample_weight, training)
            # Keras adds the regularizers to every call; they count once.
            total += loss if name == MAIN else AUXILIARY_WEIGHT * (loss - sum(self.losses))
        return total

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, y, y_pred[MAIN], sample_weight)

    def predict_step(self, data: Any) -> tf.Tensor:
        return super().predict_step(data)[MAIN]


def heads(model: keras.Model) -> list[keras.Layer]:
    """Returns the layers of one of our networks that have a unit for each class."""
    last = [output._keras_history.operation for output in model.outputs]
    cells = (layer for layer in model.layers if layer.name.endswith(CLASS_HEAD))
    return [layer for layer in (*last, *cells) if layer.weights]


def ending_in(activation: str | None, model: keras.Model) -> keras.Model:
    """Sets the activation of all of a new network's classifiers."""
    for head in heads(model):
        head.activation = keras.activations.get(activation)
    return model


def main_output(model: keras.Model) -> keras.KerasTensor:
    """Returns the output that is exported: the one keyed `main`, or the only one."""
    outputs = getattr(model, "output", None)  # A Sequential model has only `outputs`.
    if isinstance(outputs, dict) and MAIN in outputs:
        return outputs[MAIN]
    if len(getattr(model, "outputs", None) or ()) != 1:
        raise UsageError(
            "The model must be a built functional or Sequential model with one output, or with a "
            f"dict of outputs in which {MAIN!r} is the one to export."
        )
    return model.outputs[0]
