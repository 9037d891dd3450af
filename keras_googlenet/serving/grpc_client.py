"""Talks to a model over TF Serving's gRPC API. Its stubs import TensorFlow."""

import time
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from keras_googlenet.conversion.signatures import INPUTS
from keras_googlenet.serving.endpoint import (
    BACKOFF_S,
    RETRIES,
    TIMEOUT_S,
    Json,
    Outputs,
    ServerError,
    Values,
)

HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.max_reconnect_backoff_ms", 500)]


class GrpcClient:
    """An `Endpoint` at `target`, such as `127.0.0.1:8500` or `unix:PATH`."""

    def __init__(
        self, target: str, name: str, timeout: float = TIMEOUT_S, secure: bool = False
    ) -> None:
        self._target, self._name, self._timeout = target, name, timeout
        # As with REST, photos go straight to the server, whatever `http_proxy` says.
        options = [*OPTIONS, ("grpc.enable_http_proxy", 0)]
        if secure:
            self.channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(), options)
        else:
            self.channel = grpc.insecure_channel(target, options)
        self._predictions = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self._models = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def status(self, version: int | None) -> Json:
        request = get_model_status_pb2.GetModelStatusRequest()
        return _as_json(self._call(self._models.GetModelStatus, request, version))

    def metadata(self, version: int | None) -> Json:
        request = get_model_metadata_pb2.GetModelMetadataRequest(metadata_field=["signature_def"])
        reply = _as_json(self._call(self._predictions.GetModelMetadata, request, version))
        del reply["metadata"]["signature_def"]["@type"]
        return reply

    def predict(self, signature: str, values: Values, version: int | None) -> Outputs:
        request = predict_pb2.PredictRequest(model_spec={"signature_name": signature})
        # An array of fixed-width strings would lose a file's trailing zeros.
        array = values if isinstance(values, np.ndarray) else np.array(values, object)
        request.inputs[INPUTS[signature]].CopyFrom(tf.make_tensor_proto(array))
        reply = self._call(self._predictions.Predict, request, version)
        outputs = {name: tf.make_ndarray(tensor) for name, tensor in reply.outputs.items()}
        decode = np.frompyfunc(bytes.decode, 1, 1)
        return {name: decode(a) if a.dtype == object else a for name, a in outputs.items()}

    def _call(self, method: Any, request: Any, version: int | None, attempt: int = 0) -> Any:
        request.model_spec.name = self._name
        if version is not None:
            request.model_spec.version.value = version
        try:
            return method(request, self._timeout)
        except grpc.RpcError as error:
            status = HTTP_STATUS.get(error.code().name, 500)
            if status not in (429, 503) or attempt == RETRIES:
                silent = f"No answer from {self._target}: " * (status >= 503)
                raise ServerError(status, f"{silent}{error.details()}") from error
        time.sleep(BACKOFF_S * 2**attempt)
        return self._call(method, request, version, attempt + 1)


def _as_json(message: Any) -> Json:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
