"""What a served model offers, whether it runs in this process or behind REST or gRPC."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from keras_googlenet.core.errors import UsageError

TIMEOUT_S = 30.0  # TF Serving's own.
RETRIES, BACKOFF_S = 3, 0.25
TOO_SLOW, STOPPING = f"The request took over {TIMEOUT_S:g} s.", "The server is stopping."

Json = dict[str, Any]
Values = Sequence[bytes] | np.ndarray
Outputs = dict[str, np.ndarray]


class ServerError(UsageError):
    """A request that failed, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Endpoint(Protocol):
    """One model. A version of None means the newest. Failures raise `ServerError`."""

    def status(self, version: int | None) -> Json:
        """Returns TF Serving's status reply."""

    def metadata(self, version: int | None) -> Json:
        """Returns TF Serving's metadata reply."""

    def predict(self, signature: str, values: Values, version: int | None) -> Outputs:
        """Runs a signature on a batch. Strings come back as `str`."""
