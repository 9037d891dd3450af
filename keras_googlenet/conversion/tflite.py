"""Converts a Keras model to a `.tflite` that takes uint8 pixels and gives float probabilities."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError

from keras_googlenet.conversion.dense import dense_as_convolution
from keras_googlenet.conversion.freezing import freeze
from keras_googlenet.core.errors import CheckError


def convert(
    logits: keras.Model, quantization: str = "int8", photos: np.ndarray | None = None
) -> bytes:
    """Converts a float32 model, with builtin operators only.

    Args:
        logits: A model from raw pixels to logits. The softmax is added here in float, since an
            int8 one rounds every probability under 0.002 to zero and scrambles the top 5.
        quantization: `int8`, `float16`, `dynamic` or `float32`.
        photos: For int8, the uint8 pixels that set each tensor's range.

    Raises:
        CheckError: If a layer has no builtin operator.
    """
    int8 = quantization == "int8"
    signature = tf.TensorSpec(
        (1, *logits.input_shape[1:]), tf.float32 if int8 else tf.uint8, "image"
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions([freeze(logits, signature)])
    if quantization != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantization == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if int8:
        assert photos is not None
        converter.representative_dataset = lambda: _calibration(photos)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            return _append_softmax(converter.convert())
    except ConverterError as error:
        causes = sorted({cause.operator.name for cause in error.errors if cause.operator.name})
        raise CheckError(
            f"LiteRT has no builtin {quantization} operator for "
            f"{', '.join(causes) or 'a layer of this model'}. Replace that layer, or try another "
            "--quantization."
        ) from error


def serialize(model: schema.ModelT) -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _calibration(photos: np.ndarray) -> Iterator[list[np.ndarray]]:
    for photo in photos:
        pixels = photo[None].astype(np.float32)
        # With black and white both seen, the input's scale is 1 and its zero point 0, however dim
        # the photos are. Apps can then pass raw bytes.
        pixels[0, 0, 0], pixels[0, -1, -1] = 0, 255
        yield [pixels]


def _append_softmax(content: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content)
    dense_as_convolution(model)
    (graph,) = model.subgraphs
    (logits,) = graph.outputs
    output = schema.TensorT(shape=graph.tensors[logits].shape, name="probabilities", hasRank=True)
    code = schema.BuiltinOperator.SOFTMAX
    graph.outputs = [len(graph.tensors)]
    graph.tensors.append(output)
    graph.operators.append(
        schema.OperatorT(
            opcodeIndex=len(model.operatorCodes),
            inputs=[logits],
            outputs=graph.outputs,
            builtinOptionsType=schema.BuiltinOptions.SoftmaxOptions,
            builtinOptions=schema.SoftmaxOptionsT(beta=1.0),
        )
    )
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
    ends = [
        [schema.TensorMapT(graph.tensors[i].name, i) for i in end]
        for end in (graph.inputs, graph.outputs)
    ]
    model.signatureDefs = [schema.SignatureDefT(*ends, signatureKey="serving_default")]
    return serialize(model)
