"""Predictors for the kinds of model that need TensorFlow."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from keras_googlenet.conversion.freezing import freeze
from keras_googlenet.conversion.saved_model import EXTRA_FOLDER, graph_ops
from keras_googlenet.conversion.signatures import PIXELS
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import (
    LABELS_FILE,
    Labels,
    LabelSource,
    parse_labels,
    resolve_labels,
)
from keras_googlenet.inference.prediction import Predictor, as_probabilities
from keras_googlenet.models.auxiliary import main_output
from keras_googlenet.models.storage import load_model as load_model
from keras_googlenet.models.storage import model_labels

BATCH = 8
# A SavedModel is a program. A classifier needs none of the ops that reach outside it.
UNSAFE_OPS = (
    "PyFunc",
    "ReadFile",
    "WriteFile",
    "MatchingFiles",
    "Print",
    "Dataset",
    "Reader",
    "Debug",
    "Rpc",
    "Writer",
    "Summary",
    "FromTextFile",
    "ImmutableConst",
)


class KerasPredictor(Predictor):
    """A Keras model that takes raw RGB pixels, 0-255."""

    batch_size = BATCH

    def __init__(
        self, model: keras.Model, labels: LabelSource | None = None, name: object = "The model"
    ) -> None:
        self.size, self.labels = describe_keras(model, labels, name)
        self.model = keras.Model(model.inputs[0], main_output(model))
        self._function = freeze(self.model, tf.TensorSpec((None, *self.size, 3), tf.uint8))

    def run(self, batch: Sequence[np.ndarray]) -> np.ndarray:
        (outputs,) = self._function(tf.constant(np.stack(batch)))
        return as_probabilities(np.asarray(outputs, np.float32))

    def activation_map(self, pixels: np.ndarray, index: int) -> np.ndarray:
        """Grad-CAM, which equals the class activation map where the head is one dense layer."""
        with tf.GradientTape() as tape:
            features, outputs = self._tapped(tf.cast(pixels[None], tf.float32))
            scores = tf.cast(outputs[0], tf.float32)
            if abs(tf.reduce_sum(tf.abs(scores)) - 1) < 0.02:
                scores = tf.math.log(scores + 1e-30)
            score = scores[index] - tf.reduce_mean(scores)
        weights = tf.reduce_mean(tape.gradient(score, features)[0], (0, 1))
        return np.asarray(tf.reduce_sum(features[0] * weights, -1), np.float32)

    @functools.cached_property
    def _tapped(self) -> keras.Model:
        """The model, which also gives its last feature map before any pooling."""
        layers = [layer for layer in self.model.layers[1:] if "Pool" not in type(layer).__name__]
        outputs = [layer._inbound_nodes[-1].output_tensors[0] for layer in layers]
        if not (maps := [output for output in outputs if len(output.shape) == 4]):
            raise UsageError(
                "--explain finds no feature map in this model. Pass its exported bundle."
            )
        return keras.Model(self.model.inputs[0], [maps[-1], self.model.outputs[0]])


class SavedModelPredictor(Predictor):
    """A SavedModel with a signature from pixels to probabilities."""

    batch_size = BATCH

    def __init__(self, folder: Path, labels: LabelSource | None = None) -> None:
        try:
            ops = graph_ops(
                saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
            )
            if unsafe := sorted(op for op in ops if any(word in op for word in UNSAFE_OPS)):
                raise UsageError(
                    f"{folder} is not loaded, since it has ops that reach outside the model: "
                    f"{unsafe}."
                )
            self._loaded = tf.saved_model.load(str(folder))
            signatures = self._loaded.signatures
            self._function = signatures[PIXELS if PIXELS in signatures else "serving_default"]
            ((self._input_name, self._input),) = self._function.structured_input_signature[
                1
            ].items()
        except UsageError:
            raise
        except (
            DecodeError,
            OSError,
            KeyError,
            IndexError,
            ValueError,
            RuntimeError,
            tf.errors.OpError,
        ) as error:
            raise UsageError(
                f"{folder} is damaged, or is not a SavedModel with one image input ({error})."
            ) from error
        outputs = self._function.structured_outputs
        if "probabilities" not in outputs and len(outputs) > 1:
            raise UsageError(
                f"{folder} has the outputs {sorted(outputs)}. Expected one, or one named "
                "probabilities."
            )
        self._output_name = "probabilities" if "probabilities" in outputs else next(iter(outputs))
        shape = outputs[self._output_name].shape
        self.size = _input_size(self._input.shape, shape, folder)
        file = folder / EXTRA_FOLDER / LABELS_FILE
        self.labels = resolve_labels(
            labels,
            parse_labels(file.read_bytes(), file) if file.exists() else None,
            shape[-1],
            folder,
        )

    def run(self, batch: Sequence[np.ndarray]) -> np.ndarray:
        pixels = tf.cast(np.stack(batch), self._input.dtype)
        return as_probabilities(
            self._function(**{self._input_name: pixels})[self._output_name].numpy()
        )


def describe_keras(
    model: keras.Model, labels: LabelSource | None, name: object = "The model"
) -> tuple[tuple[int, int], Labels]:
    """Returns a classifier's input size and labels."""
    if len(getattr(model, "inputs", None) or ()) != 1:
        raise UsageError(f"{name} is not a functional or Sequential model with one image input.")
    output = main_output(model)
    size = _input_size(model.inputs[0].shape, output.shape, name)
    return size, resolve_labels(labels, model_labels(model), output.shape[-1], name)


def _input_size(
    inputs: Sequence[int | None], outputs: Sequence[int | None], name: object
) -> tuple[int, int]:
    if len(inputs) != 4 or inputs[3] != 3 or len(outputs) != 2 or (outputs[1] or 0) < 2:
        raise UsageError(
            f"{name} is not an image classifier: expected (batch, height, width, 3) to (batch, "
            f"classes), not {tuple(inputs)} to {tuple(outputs)}."
        )
    return inputs[1] or 224, inputs[2] or 224
