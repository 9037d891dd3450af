"""Runs the newest `.tflite` under `serving/` as if it were the SavedModel beside it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_googlenet.conversion import signatures
from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.progress import logger
from keras_googlenet.core.workspace import TFLITE_FILE, list_versions
from keras_googlenet.images import decoding
from keras_googlenet.inference.latency import inference
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.regions.detector import open_tflite
from keras_googlenet.serving.endpoint import (
    STOPPING,
    TIMEOUT_S,
    TOO_SLOW,
    Json,
    Outputs,
    ServerError,
    Values,
)
from keras_googlenet.serving.outputs import outputs_for, photo_signatures, tensor

POLL_S = 1.0

type Stamp = tuple[int, int, int] | None


class _Loaded(NamedTuple):
    number: int
    folder: Path
    stamp: Stamp
    model: Predictor


class LocalEndpoint:
    """An `Endpoint`. A request keeps the model that it began with, so a swap drops none."""

    def __init__(self, base: Path) -> None:
        self._base = base
        self._ended: dict[int, str] = {}  # Versions that are not served, with the error if any.
        self._stopped = threading.Event()
        newest = max(list_versions(base).items())
        self._current: _Loaded | None = _load(*newest)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Follows the folder. Leaving the block abandons the requests that still run."""

        def watch() -> None:
            while not self._stopped.wait(POLL_S):
                try:
                    self.refresh()
                except Exception as error:  # Such as no free descriptor, which will pass.
                    logger.warning("Cannot look for a new export: %s", error)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()

    def refresh(self) -> None:
        """Serves the newest version that loads, and never one whose file has gone."""
        try:
            versions = list_versions(self._base)
            self._ended = {n: error for n, error in self._ended.items() if n in versions}
            for number, folder in sorted(versions.items(), reverse=True):
                if self._serve(number, folder):
                    break
        finally:
            if (current := self._current) and stamp(current.folder) != current.stamp:
                self._current = None
                logger.warning("Version %d is gone. Waiting for an export.", current.number)

    def _serve(self, number: int, folder: Path) -> bool:
        current = self._current
        if current and (current.number, current.stamp) == (number, stamp(folder)):
            return True
        try:
            self._current = _load(number, folder)
        except (UsageError, OSError) as error:
            if not self._ended.get(number):
                logger.warning("Passing over version %d. %s", number, error)
            self._ended = self._ended | {number: "Its .tflite cannot be loaded."}
            return False
        self._ended = self._ended | {each.number: "" for each in (current, self._current) if each}
        logger.info("Serving version %d", number)
        return True

    def status(self, version: int | None) -> Json:
        serving = {current.number: ""} if (current := self._current) else {}
        rows = [
            {
                "version": str(number),
                "state": "AVAILABLE" if number in serving else "END",
                "status": {"error_code": "UNKNOWN" if error else "OK", "error_message": error},
            }
            for number, error in sorted((self._ended | serving).items(), reverse=True)
            if version in (None, number)
        ]
        if not rows:
            wanted = "any version" if version is None else f"version {version}"
            raise ServerError(404, f"Could not find {wanted} of model {MODEL_NAME}")
        return {"model_version_status": rows}

    def metadata(self, version: int | None) -> Json:
        number, model = self._find(version)
        files, pixels = tensor("STRING"), tensor("UINT8", *model.size, 3)
        ends = {
            name: (pixels if name == signatures.PIXELS else files, outputs)
            for name, outputs in photo_signatures(model.spec).items()
        } | {
            signatures.CLASS_NAMES: (tensor("INT32"), {"labels": tensor("STRING")}),
            signatures.SPEC: (tensor("INT32"), {signatures.SPEC: tensor("STRING")}),
        }
        definitions = {
            name: {
                "inputs": {signatures.INPUTS[name]: source},
                "outputs": outputs,
                "method_name": "tensorflow/serving/"
                + ("classify" if name == signatures.CLASSIFY else "predict"),
            }
            for name, (source, outputs) in ends.items()
        }
        return {
            "model_spec": {"name": MODEL_NAME, "signature_name": "", "version": str(number)},
            "metadata": {"signature_def": {"signature_def": definitions}},
        }

    def predict(self, signature: str, values: Values, version: int | None) -> Outputs:
        _, model = self._find(version)
        labels = np.array(model.labels, object)
        if signature == signatures.SPEC:
            return {signature: np.full(len(values), model.spec.to_json().decode(), object)}
        if signature == signatures.CLASS_NAMES:
            indices = np.asarray(values)
            if indices.min() < 0 or indices.max() >= len(labels):
                raise ServerError(400, f"An index is not in [0, {len(labels)}).")
            return {"labels": labels[indices]}
        if isinstance(values, np.ndarray) and values.shape[1:] != (*model.size, 3):
            raise ServerError(
                400, f"Each image must be {(*model.size, 3)}, not {values.shape[1:]}."
            )
        if signature not in photo_signatures(model.spec):
            raise ServerError(
                400, f'Serving signature name: "{signature}" not found in signature def'
            )
        model = model.confident() if signature == signatures.BYTES else model
        rows, sides, deadline = [], [], time.monotonic() + TIMEOUT_S
        for value in values:
            if self._stopped.is_set():
                raise ServerError(503, STOPPING)
            if time.monotonic() > deadline:
                raise ServerError(504, TOO_SLOW)
            rows.append(model.run([_prepare(model, value)]))
            sides.append(decoding.geometry(value)[0] if model.spec.has_boxes else (0, 0))
        return outputs_for(signature, np.concatenate(rows), sides, model.spec)

    def _find(self, version: int | None) -> tuple[int, Predictor]:
        current = self._current
        if not current or version not in (None, current.number):
            wanted = f"Specific({MODEL_NAME}, {version})" if version else f"Latest({MODEL_NAME})"
            raise ServerError(404, f"Servable not found for request: {wanted}")
        return current.number, current.model


def stamp(folder: Path) -> Stamp:
    """Tells an export from an earlier one of the same number. None means that it is gone."""
    try:
        facts = (folder / TFLITE_FILE).stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns, facts.st_size


def _load(number: int, folder: Path) -> _Loaded:
    # Stamped first, so that a file replaced in between is loaded again.
    loaded = _Loaded(number, folder, stamp(folder), open_tflite(folder))
    inference(loaded.model)()
    return loaded


def _prepare(model: Predictor, file: bytes | np.ndarray) -> Any:
    if isinstance(file, np.ndarray):  # Framed already, which a detector's framing leaves as it is.
        return model.prepare(file) if model.spec.has_boxes else file
    # Other formats would work here, and then fail once the client meets TF Serving.
    if not file.startswith((signatures.JPEG, signatures.PNG)):
        raise ServerError(400, signatures.WRONG_FORMAT)
    try:
        if file.startswith(signatures.PNG):
            with decoding.opened(file) as header:
                if header.width * header.height > signatures.MAX_PNG_PIXELS:
                    raise ServerError(400, signatures.LARGE_PNG)
        return model.prepare(file)
    except decoding.UnreadableImageError as error:
        raise ServerError(400, str(error)) from error
