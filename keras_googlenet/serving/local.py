"""Runs the newest `.tflite` under `serving/` as if it were the SavedModel beside it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_googlenet.conversion import signatures
from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.progress import logger
from keras_googlenet.core.workspace import list_versions
from keras_googlenet.images import decoding
from keras_googlenet.inference.classifier import Classifier
from keras_googlenet.inference.latency import inference
from keras_googlenet.serving.endpoint import (
    STOPPING,
    TIMEOUT_S,
    TOO_SLOW,
    Json,
    Outputs,
    ServerError,
    Values,
)

POLL_S = 1.0


class LocalEndpoint:
    """An `Endpoint`. A request keeps the model that it began with, so a swap drops none."""

    def __init__(self, base: Path) -> None:
        self._base = base
        self._ended: dict[int, str] = {}  # Versions that are not served, with the error if any.
        self._stopped = threading.Event()
        self._current = self._load(max(list_versions(base)))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Picks up each new export. Leaving the block abandons the requests that still run."""

        def watch() -> None:
            while not self._stopped.wait(POLL_S):
                self.refresh()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()

    def refresh(self) -> None:
        serving = self._current[0]
        newest = max(list_versions(self._base), default=serving)
        if newest == serving:
            return
        try:
            self._current = self._load(newest)
        except (UsageError, OSError) as error:
            if not self._ended.get(newest):
                logger.warning("Still serving version %d. %s", serving, error)
            self._ended = self._ended | {newest: "Its .tflite cannot be loaded."}
        else:
            self._ended = self._ended | {serving: ""}
            logger.info("Serving version %d", newest)

    def status(self, version: int | None) -> Json:
        serving = self._current[0]
        rows = [
            {
                "version": str(number),
                "state": "AVAILABLE" if number == serving else "END",
                "status": {"error_code": "UNKNOWN" if error else "OK", "error_message": error},
            }
            for number, error in sorted((self._ended | {serving: ""}).items(), reverse=True)
            if version in (None, number)
        ]
        if not rows:
            raise ServerError(404, f"Could not find version {version} of model {MODEL_NAME}")
        return {"model_version_status": rows}

    def metadata(self, version: int | None) -> Json:
        number, model = self._find(version)
        classes = len(model.labels)
        top = min(signatures.TOP, classes)
        names, scores = _tensor("STRING", top), _tensor("FLOAT", top)
        answer = {"probabilities": _tensor("FLOAT", classes), "labels": names, "scores": scores}
        ends = {
            signatures.BYTES: (_tensor("STRING"), answer),
            signatures.PIXELS: (_tensor("UINT8", *model.size, 3), answer),
            signatures.CLASSIFY: (_tensor("STRING"), {"classes": names, "scores": scores}),
            signatures.CLASS_NAMES: (_tensor("INT32"), {"labels": _tensor("STRING")}),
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
        if signature == signatures.CLASS_NAMES:
            indices = np.asarray(values)
            if indices.min() < 0 or indices.max() >= len(labels):
                raise ServerError(400, f"An index is not in [0, {len(labels)}).")
            return {"labels": labels[indices]}
        if isinstance(values, np.ndarray) and values.shape[1:] != (*model.size, 3):
            raise ServerError(
                400, f"Each image must be {(*model.size, 3)}, not {values.shape[1:]}."
            )
        rows, deadline = [], time.monotonic() + TIMEOUT_S
        for value in values:
            if self._stopped.is_set():
                raise ServerError(503, STOPPING)
            if time.monotonic() > deadline:
                raise ServerError(504, TOO_SLOW)
            rows.append(model.run([_decode(model, value) if isinstance(value, bytes) else value]))
        probabilities = np.concatenate(rows)
        best = np.argsort(-probabilities, kind="stable")[:, : signatures.TOP]
        scores = np.take_along_axis(probabilities, best, 1)
        return {"probabilities": probabilities, "labels": labels[best], "scores": scores}

    def _load(self, version: int) -> tuple[int, Classifier]:
        model = Classifier(list_versions(self._base).get(version, self._base / str(version)))
        inference(model)()
        return version, model

    def _find(self, version: int | None) -> tuple[int, Classifier]:
        current = self._current
        if version not in (None, current[0]):
            raise ServerError(
                404, f"Servable not found for request: Specific({MODEL_NAME}, {version})"
            )
        return current


def _decode(model: Classifier, file: bytes) -> np.ndarray:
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


def _tensor(dtype: str, *shape: int) -> Json:
    dimensions = [{"size": str(size), "name": ""} for size in (-1, *shape)]
    return {"dtype": f"DT_{dtype}", "tensor_shape": {"dim": dimensions, "unknown_rank": False}}
