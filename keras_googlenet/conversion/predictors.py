"""Predictors for the kinds of model that need TensorFlow."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from keras_googlenet.conversion.freezing import freeze
from keras_googlenet.conversion.saved_model import EXTRA_FOLDER, GRAPH_FILE, graph_ops
from keras_googlenet.conversion.signatures import CANDIDATES, PIXELS
from keras_googlenet.core.archives import MEMBERS, spec_from
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import plain_path
from keras_googlenet.core.pixels import name_range, scaling
from keras_googlenet.core.spec import (
    BOXES_LAYER,
    PROBABILITIES,
    USUAL_SIDE,
    Hints,
    ModelSpec,
    settle,
)
from keras_googlenet.graph.adapting import on_photos
from keras_googlenet.graph.building import build
from keras_googlenet.graph.endings import split_ending
from keras_googlenet.graph.reading import read
from keras_googlenet.images.probes import draw_pictures
from keras_googlenet.inference.outputs import observed_ending, to_probabilities
from keras_googlenet.inference.prediction import Predictor, to_answers

BATCH, CHECKED_AT_ONCE = 8, 4
# A SavedModel is a program. A classifier needs none of the ops that reach outside it.
UNSAFE_OPS = (
    "PyFunc|ReadFile|WriteFile|MatchingFiles|Print|Dataset|Reader|Debug|Rpc|Writer|Summary"
    "|FromTextFile|ImmutableConst"
)


def in_parts(pixels: np.ndarray) -> list[np.ndarray]:
    """Splits a check's photos, so that a large network's maps take little memory."""
    return np.array_split(pixels, max(1, len(pixels) // CHECKED_AT_ONCE))


def answer_once(model: keras.Model, spec: ModelSpec, pixels: np.ndarray) -> np.ndarray:
    """Answers as `KerasPredictor` does. For a few photos, tracing costs more than it saves."""
    network, parts = on_photos(model, spec), in_parts(pixels)
    outputs = [tf.nest.flatten(network(part.astype(np.float32), training=False)) for part in parts]
    return to_answers(np.concatenate([rows for (rows,) in outputs]).astype(np.float32), spec)


class KerasPredictor(Predictor):
    """A Keras model, called as it is on what its spec says that it takes."""

    batch_size = BATCH

    def __init__(self, model: keras.Model, spec: ModelSpec) -> None:
        self.spec, self.model = spec, on_photos(model, spec)
        self._function = freeze(self.model, tf.TensorSpec((None, *self.size, 3), tf.uint8))

    def run(self, batch: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        (outputs,) = self._function(tf.constant(np.stack([*batch])))
        return to_answers(np.asarray(outputs, np.float32), self.spec)

    def activation_map(self, pixels: np.ndarray, index: int) -> np.ndarray:
        """Grad-CAM, which equals the class activation map where the head is one dense layer."""
        with tf.GradientTape() as tape:
            features, logits = self._tapped(tf.cast(pixels[None], tf.float32))
            scores = tf.reshape(logits, [-1])
            scores = scores if len(scores) > 1 else tf.concat([-scores, scores], 0)
            score = scores[index] - tf.reduce_mean(scores)
        weights = tf.reduce_mean(tape.gradient(score, features)[0], (0, 1))
        return np.asarray(tf.reduce_sum(features[0] * weights, -1), np.float32)

    @functools.cached_property
    def _tapped(self) -> keras.Model:
        """Gives the last feature map before any pooling, and the logits."""
        graph = split_ending(read(self.model))[0]
        names = [node.name for node in graph.nodes[:-1] if "Pool" not in node.kind.__name__]
        if not (maps := [name for name in names if len(graph.shapes[name]) == 3]):
            raise UsageError("--explain finds no feature map in this model.")
        model = build(graph.until(maps[-1], graph.output.name))
        return keras.Model(model.input, [model.output[maps[-1]], model.output[graph.output.name]])


class SavedModelPredictor(Predictor):
    """A SavedModel of ours, or any with a signature from pixels to one number a class."""

    batch_size = BATCH

    def __init__(self, folder: Path, hints: Hints) -> None:
        self._load(folder)
        outputs = self._function.structured_outputs
        files = (folder / EXTRA_FOLDER / name for name in MEMBERS)
        carried = spec_from({f.name: f.read_bytes() for f in files if f.exists()}, folder)
        self._scaling = scaling(name_range(hints.pixel_range or (0, 255)))
        if carried and carried.has_boxes:
            self._output_name, size = CANDIDATES, tuple(self._input.shape)[1:3]
            self.spec = settle(folder, size, len(carried.labels), BOXES_LAYER, carried, hints)
            return
        if PROBABILITIES not in outputs and len(outputs) > 1:
            raise UsageError(
                f"{folder} has the outputs {sorted(outputs)}. Expected one, or one named "
                f"{PROBABILITIES}."
            )
        self._output_name = PROBABILITIES if PROBABILITIES in outputs else next(iter(outputs))
        takes, gives = tuple(self._input.shape), tuple(outputs[self._output_name].shape)
        if takes[3:] != (3,) or len(gives) != 2 or not gives[1]:
            raise UsageError(
                f"{folder} is not an image classifier: expected (batch, height, width, 3) to "
                f"(batch, classes), not {takes} to {gives}."
            )
        size = takes[1] or USUAL_SIDE, takes[2] or USUAL_SIDE
        ending = PROBABILITIES if carried else observed_ending(self._call(draw_pictures(8, size)))
        self.spec = settle(folder, size, gives[1], ending, carried, hints)

    def run(self, batch: Sequence[np.ndarray]) -> np.ndarray:
        outputs = self._call(np.stack(batch))
        return outputs if self._output_name == CANDIDATES else to_probabilities(outputs, self.spec)

    def _call(self, pixels: np.ndarray) -> np.ndarray:
        matrix, offset = (part.astype(np.float32) for part in self._scaling)
        given = tf.cast(pixels @ matrix + offset, self._input.dtype)
        return np.asarray(self._function(**{self._input_name: given})[self._output_name])

    def _load(self, folder: Path) -> None:
        try:
            saved = saved_model_pb2.SavedModel.FromString((folder / GRAPH_FILE).read_bytes())
            if unsafe := sorted(op for op in graph_ops(saved) if re.search(UNSAFE_OPS, op)):
                raise UsageError(
                    f"{folder} is not loaded, since it has ops that reach outside the model: "
                    f"{unsafe}."
                )
            with plain_path(folder) as plain:
                self._loaded = tf.saved_model.load(str(plain))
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
            LookupError,
            ValueError,
            RuntimeError,
            tf.errors.OpError,
        ) as error:
            raise UsageError(
                f"{folder} is damaged, or is not a SavedModel with one image input ({error})."
            ) from error
