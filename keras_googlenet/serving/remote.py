"""A served model, as a `Predictor`."""

import io
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from keras_googlenet.conversion import signatures
from keras_googlenet.core.errors import UsageError, require_range
from keras_googlenet.core.labels import LabelSource
from keras_googlenet.core.spec import BOXES_LAYER, PROBABILITIES, Hints, settle, stored_spec
from keras_googlenet.images import decoding, framing
from keras_googlenet.inference.boxes import LABEL_COLUMN
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.regions.proposals import LONG_SIDE
from keras_googlenet.serving.endpoint import TIMEOUT_S, Endpoint, Json, Outputs, ServerError, Values
from keras_googlenet.serving.rest_client import RestClient

URL = re.compile(
    r"(?P<scheme>https?|grpcs?)://(?P<host>[^/@]+)(/v1/models)?(/(?P<name>[^/:]+))?"
    r"(/versions/(?P<version>[0-9]{1,18}))?(:predict)?/?"
)
# A larger file is reduced before it is sent.
MAX_SENT_BYTES = 8_000_000


class RemotePredictor(Predictor):
    """Sends photos to TF Serving, or to the built-in server.

    Args:
        url: `http://HOST:8501` or `grpc://HOST:8500`, optionally followed by `/v1/models/NAME`
            and `/versions/N`. `https` and `grpcs` use TLS.
        labels: Names to use in place of the server's.
        timeout: The seconds to wait for each of a request's tries.
    """

    def __init__(
        self, url: str, labels: LabelSource | None = None, timeout: float = TIMEOUT_S
    ) -> None:
        require_range("--timeout", timeout, 0.001, 86400)
        self._url = url
        self._endpoint, self._version = _connect(url, timeout)
        try:
            reply = self._endpoint.metadata(self._version)
            offered = reply["metadata"]["signature_def"]["signature_def"]
            ends = offered[signatures.PIXELS]
            _, height, width, _ = _shape(ends["inputs"]["pixels"])
            stored = None
            if signatures.SPEC in offered:
                (stored,) = self._ask(signatures.SPEC, np.zeros(1, np.int32))["spec"]
            classes = (
                len(json.loads(stored)["thresholds"])
                if stored
                else _shape(ends["outputs"]["probabilities"])[1]
            )
        except (KeyError, IndexError, TypeError) as error:
            raise UsageError(f"{url} does not serve a model of keras-googlenet's.") from error
        names = self._ask(signatures.CLASS_NAMES, np.arange(classes, dtype=np.int32))["labels"]
        self._indices = {name: index for index, name in enumerate(names)}
        carried = stored_spec(tuple(names), stored, url)
        ending = BOXES_LAYER if carried.has_boxes else PROBABILITIES
        self.spec = settle(url, (height, width), classes, ending, carried, Hints(labels))
        # A detector may be an R-CNN, which cuts its regions from a larger copy.
        self._side = max(*framing.covered(self.spec), LONG_SIDE * self.spec.has_boxes)

    def prepare(self, image: decoding.Source) -> bytes:
        """Returns a JPEG or PNG file as it is, and any other photo as a small PNG."""
        # Decoding every photo here names a damaged one before it can fail a request.
        decoded = decoding.decode(image, self._side)
        if isinstance(image, (str, os.PathLike)) and Path(image).stat().st_size <= MAX_SENT_BYTES:
            image = Path(image).read_bytes()
        readable = (signatures.JPEG, signatures.PNG)
        if isinstance(image, bytes) and len(image) <= MAX_SENT_BYTES and image.startswith(readable):
            return image
        return _png(framing.shrink(decoded, self._side))

    def run(self, batch: Sequence[bytes | np.ndarray]) -> np.ndarray:
        if isinstance(batch[0], np.ndarray):  # Crops, at the model's size already.
            outputs = self._ask(signatures.PIXELS, np.array(batch))
        else:
            outputs = self._send([bytes(file) for file in batch])
        name = signatures.CANDIDATES if self.spec.has_boxes else "probabilities"
        if name not in outputs or not self._has_same_classes(outputs[name].astype(float), outputs):
            raise UsageError(f"{self._url} now serves a model with other classes. Start again.")
        return outputs[name].astype(np.float32)

    def _ask(self, signature: str, values: Values) -> Outputs:
        return self._endpoint.predict(signature, values, self._version)

    def _send(self, files: list[bytes]) -> Outputs:
        signature = signatures.CANDIDATES if self.spec.has_boxes else signatures.BYTES
        try:
            return self._ask(signature, files)
        except ServerError as error:
            if error.status != 400:
                raise
        # TensorFlow refuses some slightly damaged files that Pillow reads.
        return self._ask(signature, [self.prepare(decoding.decode(f, self._side)) for f in files])

    def _has_same_classes(self, answers: np.ndarray, outputs: Outputs) -> bool:
        places = np.array([[self._indices.get(n, -1) for n in row] for row in outputs["labels"]])
        if self.spec.has_boxes:
            return np.array_equal(places, answers[..., LABEL_COLUMN])
        fits = answers.shape[1] == len(self.labels) and places.min() >= 0
        scores = outputs["scores"].astype(float)
        return bool(fits and np.allclose(np.take_along_axis(answers, places, 1), scores))


def _shape(tensor: Json) -> list[int]:
    return [int(side["size"]) for side in tensor["tensor_shape"]["dim"]]


def _connect(url: str, timeout: float) -> tuple[Endpoint, int | None]:
    if not (parts := URL.fullmatch(url)):
        raise UsageError(
            f"Cannot read the URL {url}. Expected http://HOST:PORT or grpc://HOST:PORT, "
            "optionally with /v1/models/NAME and /versions/N."
        )
    scheme, host, name = parts["scheme"], parts["host"], parts["name"] or signatures.MODEL_NAME
    version = int(parts["version"]) if parts["version"] else None
    if scheme.startswith("http"):
        return RestClient(f"{scheme}://{host}", name, timeout), version
    from keras_googlenet.serving.grpc_client import GrpcClient

    return GrpcClient(host, name, timeout, secure=scheme == "grpcs"), version


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    # A copy of the pixels alone: an orientation that has been applied must not be applied again.
    Image.fromarray(np.asarray(image)).save(file, "PNG", compress_level=1)
    return file.getvalue()
