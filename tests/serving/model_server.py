"""A stand-in for tensorflow_model_server: its gRPC services and protos, on a TensorFlow session."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

parser = argparse.ArgumentParser()
for flag in ("model_name", "model_base_path", "grpc_socket_path", "enable_profiler"):
    parser.add_argument(f"--{flag}", required=True)
# The real one would open any other port, and --rest_api_port, on every interface.
parser.add_argument("--port", choices=["0"], required=True)
parser.add_argument("--max_num_load_retries", type=int)
flags = parser.parse_args()
version = max(int(path.name) for path in Path(flags.model_base_path).iterdir())
session = tf.compat.v1.Session(graph=tf.Graph())
with session.graph.as_default():
    loaded = tf.compat.v1.saved_model.load(session, ["serve"], f"{flags.model_base_path}/{version}")


def require_served(request, context):
    spec = request.model_spec
    if spec.name != flags.model_name or (
        spec.HasField("version") and spec.version.value != version
    ):
        context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found for request")


class Services(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    def GetModelStatus(self, request, context):  # noqa: N802
        require_served(request, context)
        row = {"version": version, "state": "AVAILABLE", "status": {}}
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=[row])

    def GetModelMetadata(self, request, context):  # noqa: N802
        require_served(request, context)
        reply = get_model_metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": flags.model_name, "version": {"value": version}}
        )
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=loaded.signature_def)
        reply.metadata["signature_def"].Pack(signatures)
        return reply

    def Predict(self, request, context):  # noqa: N802
        require_served(request, context)
        signature = loaded.signature_def[request.model_spec.signature_name]
        feeds = {signature.inputs[k].name: tf.make_ndarray(v) for k, v in request.inputs.items()}
        try:
            outputs = session.run({k: v.name for k, v in signature.outputs.items()}, feeds)
        except (tf.errors.InvalidArgumentError, ValueError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:1000])
        return predict_pb2.PredictResponse(
            outputs={name: tf.make_tensor_proto(value) for name, value in outputs.items()}
        )


server = grpc.server(ThreadPoolExecutor(2))
prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Services(), server)
model_service_pb2_grpc.add_ModelServiceServicer_to_server(Services(), server)
server.add_insecure_port(f"unix:{flags.grpc_socket_path}")
server.start()
server.wait_for_termination()
