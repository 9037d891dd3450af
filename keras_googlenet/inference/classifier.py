"""Runs a `.tflite` classifier on LiteRT."""

import io
import os
import queue
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import (
    LABELS_FILE,
    Labels,
    LabelSource,
    parse_labels,
    resolve_labels,
)
from keras_googlenet.core.workspace import TFLITE_FILE
from keras_googlenet.inference.prediction import Predictor, as_probabilities


class Classifier(Predictor):
    """A `.tflite` model that takes raw RGB pixels, 0-255. It needs no TensorFlow.

    Args:
        model: The file, its bytes, or a bundle folder.
        labels: The class names, or a file of them, for a model that carries none.
        threads: The threads for one inference. Many photos are spread over the cores regardless.

    Raises:
        UsageError: If the file is not an image classifier, or its labels are missing.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        labels: LabelSource | None = None,
        threads: int = 1,
    ) -> None:
        name = "The model" if isinstance(model, bytes) else model
        if not isinstance(model, bytes):
            model = (Path(model, TFLITE_FILE) if Path(model).is_dir() else Path(model)).read_bytes()
        self.content, self._threads = model, threads
        interpreter = open_interpreter(model, threads, name)
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        shapes = [detail["shape"].tolist() for detail in inputs + outputs]
        if [len(shape) for shape in shapes] != [4, 2] or shapes[0][::3] != [1, 3]:
            raise UsageError(
                f"{name} is not an image classifier: expected one input [1, H, W, 3] and one "
                f"output [1, N], not {shapes}."
            )
        self._input, self._output = inputs[0], outputs[0]
        self.input_quantization: tuple[float, int] = self._input["quantization"]
        scale, _ = self.input_quantization
        if scale and scale * 255 < 64:
            raise UsageError(
                f"{name} expects normalised input (its range spans {scale * 255:.3g}), not pixels "
                "of 0-255. Export it with the normalisation inside the model."
            )
        self.size = (shapes[0][1], shapes[0][2])
        carried = embedded_labels(model, name)
        if labels is None and carried is None and LABELS_FILE.encode() in model:
            raise UsageError(
                f"{name} is damaged: the labels at its end are cut off or broken. Copy it again."
            )
        self.labels = resolve_labels(labels, carried, shapes[1][1], name)
        self._idle: queue.SimpleQueue[Interpreter] = queue.SimpleQueue()
        self._idle.put(interpreter)

    def run(self, batch: Sequence[np.ndarray]) -> np.ndarray:
        try:
            interpreter = self._idle.get_nowait()
        except queue.Empty:  # An interpreter serves one thread at a time.
            interpreter = open_interpreter(self.content, self._threads)
        rows = []
        for pixels in batch:
            interpreter.set_tensor(self._input["index"], self._quantize(pixels)[None])
            interpreter.invoke()
            rows.append(interpreter.get_tensor(self._output["index"])[0])
        self._idle.put(interpreter)
        outputs = np.array(rows, np.float32)
        scale, zero = self._output["quantization"]
        if scale:
            outputs = (outputs - zero) * scale
        # An int8 softmax has steps of 1/256, and may have lost much of its sum to rounding.
        return as_probabilities(outputs, slack=1.0 if 0 < scale < 1 / 250 else 0.02)

    def activation_map(self, pixels: np.ndarray, index: int) -> np.ndarray:
        interpreter = Interpreter(
            model_content=self.content, experimental_preserve_all_tensors=True
        )
        interpreter.allocate_tensors()
        ends = ("MEAN", "CONV_2D", "FULLY_CONNECTED")
        *_, mean, dense = {}, *(o for o in interpreter._get_ops_details() if o["op_name"] in ends)
        if (mean.get("op_name"), dense["op_name"]) != ("MEAN", "FULLY_CONNECTED"):
            raise UsageError("--explain needs this network's .keras file, such as model.keras.")
        interpreter.set_tensor(self._input["index"], self._quantize(pixels)[None])
        interpreter.invoke()
        features, kernel = (
            _real(interpreter, op["inputs"][i]) for i, op in enumerate((mean, dense))
        )
        # Against the mean class, since a softmax ignores what all classes share.
        return np.asarray(features[0] @ (kernel[index] - kernel.mean(0)))

    def _quantize(self, pixels: np.ndarray) -> np.ndarray:
        dtype, (scale, zero) = self._input["dtype"], self.input_quantization
        if scale and (scale, zero) != (1, 0):
            pixels = np.clip(
                np.rint(pixels / scale + zero), np.iinfo(dtype).min, np.iinfo(dtype).max
            )
        return pixels.astype(dtype, copy=False)


def _real(interpreter: Interpreter, index: int) -> np.ndarray:
    """Returns a tensor's values. Any scales run along its first axis."""
    values = interpreter.get_tensor(index).astype(np.float32)
    found = interpreter._get_tensor_details(index, 0)["quantization_parameters"]
    return (
        ((values.T - found["zero_points"]) * found["scales"]).T if len(found["scales"]) else values
    )


def open_interpreter(content: bytes, threads: int = 1, name: object = "The model") -> Interpreter:
    try:
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise UsageError(
            f"{name} is damaged, or is not a .tflite that LiteRT can run ({error}). Export it "
            "again."
        ) from error
    return interpreter


def embedded_labels(content: bytes, name: object) -> Labels | None:
    """Returns the labels in the zip archive that TFLite metadata appends to a model."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            text = archive.read(LABELS_FILE)
    except zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, OSError, RuntimeError:
        return None
    return parse_labels(text, name)
