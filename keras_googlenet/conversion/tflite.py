"""Converts a graph to a `.tflite` that takes uint8 pixels and gives floats.

The graph's tail is converted apart and stays in float, since an int8 softmax rounds every
probability under 0.002 to zero and scrambles the top 5.
"""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError

from keras_googlenet.conversion.dense import dense_as_convolution
from keras_googlenet.conversion.editing import serialize
from keras_googlenet.conversion.freezing import freeze
from keras_googlenet.conversion.large_kernels import fill_kernels, large_layers
from keras_googlenet.conversion.scaling import fold_scaling
from keras_googlenet.core.errors import CheckError
from keras_googlenet.core.spec import PROBABILITIES, TAIL
from keras_googlenet.graph.building import build, connect
from keras_googlenet.graph.endings import split_tail
from keras_googlenet.graph.graph import INPUT, Graph
from keras_googlenet.inference.boxes import OUTPUTS


def convert(graph: Graph, quantization: str = "int8", photos: np.ndarray | None = None) -> bytes:
    """Converts a graph that has a tail, with builtin operators only.

    Args:
        graph: From raw pixels to probabilities.
        quantization: `int8`, `float16`, `dynamic` or `float32`.
        photos: For int8, the uint8 pixels that set each tensor's range.

    Raises:
        CheckError: If a layer has no builtin operator.
    """
    return attach_tail(convert_body(graph, quantization, photos), graph, quantization)


def convert_body(graph: Graph, quantization: str, photos: np.ndarray | None) -> bytes:
    """Converts all but the tail. The result gives what the tail reads, in float."""
    int8 = quantization == "int8"
    image = tf.TensorSpec((1, *graph.size, 3), tf.float32 if int8 else tf.uint8, INPUT)
    body = split_tail(graph)[0]
    model, large = build(fold_scaling(body) if int8 else body), large_layers(body)
    given = {name: model.get_layer(node.name).kernel for name, node in large.items()}
    converter = _converter(freeze(model, image, given=given), quantization)
    if int8:
        assert photos is not None
        kernels = [np.ascontiguousarray(node.kernel.T) for node in large.values()]
        converter.representative_dataset = lambda: ([x, *kernels] for x in _calibration(photos))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    content = _run(converter, quantization)
    return fill_kernels(content, large, quantization) if large else content


def attach_tail(body: bytes, graph: Graph, quantization: str) -> bytes:
    """Converts a graph's tail, and joins it to a converted body that gives what it reads."""
    trunk, nodes = split_tail(graph)
    sources = {name: keras.Input(graph.shapes[name]) for name in sorted(trunk.outputs)}
    # A detector's boxes and scores are outputs of their own.
    names, ends = (
        (OUTPUTS, graph.output.inputs) if graph.has_boxes else ([PROBABILITIES], graph.outputs)
    )
    tensors = connect(nodes, sources)
    ending = keras.Model([*sources.values()], [tensors[name] for name in ends])
    inputs = [tf.TensorSpec((1, *x.shape[1:]), name=f"x_{i}") for i, x in enumerate(ending.inputs)]
    # Half precision is plenty for the guard's weights, and keeps the download small.
    precision = "float16" if quantization != "float32" and ending.weights else "float32"
    converter = _converter(freeze(ending, *inputs), precision)
    tail = schema.ModelT.InitFromPackedBuf(_run(converter, precision))
    model = schema.ModelT.InitFromPackedBuf(body)
    dense_as_convolution(model)
    main, extra = model.subgraphs[0], tail.subgraphs[0]
    # The converter shuffles both ends, but numbers their names in order.
    taken = sorted(extra.inputs, key=lambda index: extra.tensors[index].name)
    results = sorted(extra.outputs, key=lambda index: extra.tensors[index].name)
    given = sorted(main.outputs, key=lambda index: main.tensors[index].name)
    moved = {-1: -1} | dict(zip(taken, given, strict=True))
    for index, tensor in enumerate(extra.tensors):
        if index not in moved:
            moved[index] = len(main.tensors)
            model.buffers.append(tail.buffers[tensor.buffer])
            tensor.buffer, tensor.name = len(model.buffers) - 1, f"{TAIL}{index}"
            main.tensors.append(tensor)
    for op in extra.operators:
        op.inputs, op.outputs = ([moved[i] for i in ends] for ends in (op.inputs, op.outputs))
        op.opcodeIndex += len(model.operatorCodes)
    main.operators += extra.operators
    model.operatorCodes += tail.operatorCodes
    main.outputs = [moved[index] for index in results]
    for index, name in zip(main.outputs, names, strict=True):
        main.tensors[index].name = name
    maps = [
        [schema.TensorMapT(main.tensors[i].name, i) for i in end]
        for end in (main.inputs, main.outputs)
    ]
    model.signatureDefs = [schema.SignatureDefT(maps[0], maps[1], signatureKey="serving_default")]
    return serialize(model)


def _converter(function: Any, quantization: str) -> Any:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    if quantization != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantization == "float16":
        converter.target_spec.supported_types = [tf.float16]
    return converter


def _run(converter: Any, quantization: str) -> bytes:
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            return bytes(converter.convert())
    except ConverterError as error:
        causes = sorted({cause.operator.name for cause in error.errors if cause.operator.name})
        raise CheckError(
            f"LiteRT has no builtin {quantization} operator for "
            f"{', '.join(causes) or 'a layer of this model'}. Replace that layer, or try another "
            "--quantization."
        ) from error


def _calibration(photos: np.ndarray) -> Iterator[np.ndarray]:
    for photo in photos:
        pixels = photo[None].astype(np.float32)
        # With black and white both seen, the input's scale is 1 and its zero point 0, however dim
        # the photos are. Apps can then pass raw bytes.
        pixels[0, 0, 0], pixels[0, -1, -1] = 0, 255
        yield pixels
