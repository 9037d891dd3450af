"""Talks to a model over TF Serving's REST API."""

import base64
import urllib.parse

import numpy as np
import urllib3

from keras_googlenet.conversion.signatures import SPEC
from keras_googlenet.core.parallel import core_count
from keras_googlenet.serving.endpoint import (
    BACKOFF_S,
    RETRIES,
    TIMEOUT_S,
    Json,
    Outputs,
    ServerError,
    Values,
)


class RestClient:
    """An `Endpoint` at `origin`, such as `http://127.0.0.1:8501`."""

    def __init__(
        self, origin: str, name: str, timeout: float = TIMEOUT_S, retries: int = RETRIES
    ) -> None:
        self._origin, self._url = origin, f"{origin}/v1/models/{urllib.parse.quote(name)}"
        # A prediction changes nothing, so POST is safe to repeat. Redirects would send photos on.
        retry = urllib3.Retry(
            retries,
            redirect=False,
            allowed_methods=None,
            status_forcelist=(429, 502, 503),
            backoff_factor=BACKOFF_S,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        self._pool = urllib3.PoolManager(timeout=timeout, retries=retry, maxsize=core_count())

    def status(self, version: int | None) -> Json:
        return self._request(version, "")

    def metadata(self, version: int | None) -> Json:
        return self._request(version, "/metadata")

    def predict(self, signature: str, values: Values, version: int | None) -> Outputs:
        if isinstance(values, np.ndarray):
            inputs = values.tolist()
        else:
            inputs = [{"b64": base64.b64encode(file).decode()} for file in values]
        body = {"signature_name": signature, "inputs": inputs}
        outputs = self._request(version, ":predict", body).get("outputs")
        named = (
            outputs
            if isinstance(outputs, dict)
            else {SPEC if signature == SPEC else "labels": outputs}
        )
        return {name: np.array(column, object) for name, column in named.items()}

    def _request(self, version: int | None, action: str, body: Json | None = None) -> Json:
        url = self._url + ("" if version is None else f"/versions/{version}") + action
        try:
            reply = self._pool.request("POST" if body else "GET", url, json=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = str(getattr(error, "reason", error)).rpartition("): ")[2]
            raise ServerError(503, f"No answer from {self._origin}: {cause}") from error
        try:
            content = dict(reply.json())
        except ValueError, TypeError:
            content = {}
        if reply.status != 200 or not content:
            unknown = f"{url} gave status {reply.status}, and no reply of TF Serving's."
            raise ServerError(reply.status, str(content.get("error", unknown)))
        return content
