"""Runs a `.tflite` on LiteRT."""

import io
import queue
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_googlenet.core.archives import REGIONS_FILE, read_member, read_spec
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.labels import LABELS_FILE, UNNAMED, LabelSource
from keras_googlenet.core.ownership import readable
from keras_googlenet.core.pixels import RAW, PixelRange, name_range, scaling
from keras_googlenet.core.spec import BOXES_LAYER, PROBABILITIES, TAIL, Hints, ModelSpec, settle
from keras_googlenet.core.workspace import TFLITE_FILE
from keras_googlenet.images.probes import draw_pictures
from keras_googlenet.inference.boxes import OUTPUTS, anchors
from keras_googlenet.inference.outputs import observed_ending
from keras_googlenet.inference.prediction import Predictor, to_answers


class LiteModel(Predictor):
    """A `.tflite` model of photos. It needs no TensorFlow.

    Args:
        model: The file, its bytes, or a bundle folder.
        labels: The class names, or a file of them, for a model that carries none.
        threads: The threads for one inference. Many photos are spread over the cores regardless.
        framing: `whole` or `centre`, in place of the model's own. Without either, it is `whole`.
        pixel_range: What a model from elsewhere takes, such as `(-1, 1)`.

    Raises:
        UsageError: If the file is of another kind, or its labels are missing.
    """

    _wants_boxes: bool | None = None

    def __init__(
        self,
        model: PathLike | bytes,
        labels: LabelSource | None = None,
        threads: int = 1,
        *,
        framing: str | None = None,
        pixel_range: PixelRange | None = None,
    ) -> None:
        name = "The model" if isinstance(model, bytes) else model
        model = model if isinstance(model, bytes) else read_model(Path(model))
        if self._wants_boxes is not None and read_member(model, REGIONS_FILE):
            raise UsageError(f"{name} is an R-CNN. Open it with open_model.")
        self.content, self._threads = model, threads
        interpreter = open_interpreter(model, threads, name)
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        if is_detector := sorted(detail["name"] for detail in outputs) == [*OUTPUTS]:
            outputs.sort(key=lambda detail: detail["name"])
        shapes = [detail["shape"].tolist() for detail in inputs + outputs]
        carried = read_spec(io.BytesIO(model), name)
        # Only our own anchors can be decoded. To be timed, a file needs no spec.
        known = is_detector and (carried or labels is UNNAMED)
        ranks = [4, 3, 3] if known and shapes[1][1] == len(anchors((*shapes[0][1:3],))) else [4, 2]
        if [len(shape) for shape in shapes] != ranks or shapes[0][::3] != [1, 3]:
            raise UsageError(
                f"{name} is not an image classifier or a whole detector of ours: expected one "
                f"input [1, H, W, 3] and one output [1, N], not {shapes}."
            )
        self._input, self._output, self._outputs = inputs[0], outputs[-1], outputs
        self._idle: queue.SimpleQueue[Interpreter] = queue.SimpleQueue()
        self._idle.put(interpreter)
        self._range = name_range(pixel_range or RAW)
        self.input_quantization: tuple[float, int] = self._input["quantization"]
        if 0 < (span := 255 * self.input_quantization[0]) < 64 and self._range == RAW:
            raise UsageError(
                f"{name} expects normalised input (its range spans {span:.3g}), not pixels of "
                "0-255. Give --pixel-range."
            )
        size = shapes[0][1], shapes[0][2]
        if labels is None and carried is None and LABELS_FILE.encode() in model:
            raise UsageError(
                f"{name} is damaged: the labels at its end are cut off or broken. Copy it again."
            )
        hints = Hints(labels, framing, pixel_range)
        ending = BOXES_LAYER if is_detector else self._ending(carried, size)
        self.spec = settle(name, size, shapes[-1][-1], ending, carried, hints)
        if self._wants_boxes not in (None, is_detector):
            kind = Detector if is_detector else Classifier
            raise UsageError(f"{name} is a {self.spec.task} model. Open it with {kind.__name__}.")

    def _ending(self, carried: ModelSpec | None, size: tuple[int, int]) -> str:
        if carried and self._output["name"] == PROBABILITIES:
            return PROBABILITIES
        # An int8 softmax has steps of 1/256, and may have lost much of its sum to rounding.
        slack = 0.02 + self._output["quantization"][0] * self._output["shape"][1] / 2
        return observed_ending(self._invoke(draw_pictures(8, size)), slack)

    def run(self, batch: Sequence[np.ndarray]) -> np.ndarray:
        return to_answers(self._invoke(batch), self.spec)

    def _invoke(self, batch: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        try:
            interpreter = self._idle.get_nowait()
        except queue.Empty:  # An interpreter serves one thread at a time.
            interpreter = open_interpreter(self.content, self._threads)
        rows = []
        for pixels in batch:
            interpreter.set_tensor(self._input["index"], self._quantize(pixels)[None])
            interpreter.invoke()
            rows.append(
                np.concat([interpreter.get_tensor(o["index"])[0] for o in self._outputs], -1)
            )
        self._idle.put(interpreter)
        scale, zero = self._output["quantization"]
        return (np.array(rows, np.float32) - zero) * (scale or 1)

    def activation_map(self, pixels: np.ndarray, index: int) -> np.ndarray:
        interpreter = Interpreter(
            model_content=self.content, experimental_preserve_all_tensors=True
        )
        interpreter.allocate_tensors()
        ends = ("MEAN", "CONV_2D", "FULLY_CONNECTED")
        ops = [
            op
            for op in interpreter._get_ops_details()
            if op["op_name"] in ends
            and not _name(interpreter, op).startswith((TAIL, PROBABILITIES))
        ]
        if [op["op_name"] == "MEAN" for op in ops[-2:]] != [True, False]:
            raise UsageError("--explain needs this network's .keras file, such as model.keras.")
        mean, dense = ops[-2:]
        interpreter.set_tensor(self._input["index"], self._quantize(pixels)[None])
        interpreter.invoke()
        features, kernel = (
            _real(interpreter, op["inputs"][i]) for i, op in enumerate((mean, dense))
        )
        kernel = kernel.reshape(len(kernel), -1)
        kernel = kernel if len(kernel) > 1 else np.concatenate([-kernel, kernel])
        # Against the mean class, since a softmax ignores what all classes share.
        return np.asarray(features[0] @ (kernel[index] - kernel.mean(0)))

    def _quantize(self, pixels: np.ndarray) -> np.ndarray:
        dtype, (scale, zero) = self._input["dtype"], self.input_quantization
        if self._range != RAW:
            matrix, offset = scaling(self._range)
            pixels = pixels @ matrix + offset
        if scale and (scale, zero) != (1, 0):
            pixels = np.clip(
                np.rint(pixels / scale + zero), np.iinfo(dtype).min, np.iinfo(dtype).max
            )
        return pixels.astype(dtype, copy=False)


class Classifier(LiteModel):
    """A `.tflite` classifier. It needs no TensorFlow, and takes the arguments of `LiteModel`."""

    _wants_boxes = False


class Detector(LiteModel):
    """A `.tflite` detector. It needs no TensorFlow, and `predict` gives a list of `Detection`."""

    _wants_boxes = True


def read_model(path: Path) -> bytes:
    return (readable(path) / TFLITE_FILE if path.is_dir() else path).read_bytes()


def _name(interpreter: Interpreter, op: dict[str, Any]) -> str:
    return str(interpreter._get_tensor_details(op["outputs"][0], 0)["name"])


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
