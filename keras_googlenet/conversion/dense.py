"""Rewrites per-channel int8 dense layers, so that old runtimes compute them right.

TFLite 2.9 and older read one scale for a FULLY_CONNECTED's weights. Given one for each channel,
they raise no error and every logit comes out the same. CONV_2D has always read them all.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_googlenet.conversion.editing import Op, Type, add_tensor, is_dense, opcode

INT8_CONV_VERSION = 3


def dense_as_convolution(model: Any) -> None:
    """Replaces each one in a `schema.ModelT` by a 1x1 CONV_2D between two RESHAPEs."""
    graph = model.subgraphs[0]

    def as_map(index: int, channels: int) -> int:
        tensor = copy.copy(graph.tensors[index])
        tensor.shape = [1, 1, math.prod(tensor.shape) // channels, channels]
        tensor.shapeSignature, tensor.name = None, tensor.name + b";map"
        return add_tensor(model, tensor)

    def constant(values: Sequence[int], scales: np.ndarray | None = None) -> int:
        tensor = schema.TensorT([len(values)], Type.INT32, name=f"constant_{len(graph.tensors)}")
        if scales is not None:
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=values)
        return add_tensor(model, tensor, np.array(values, "<i4"))

    def reshape(source: int, target: int) -> schema.OperatorT:
        shape = constant(graph.tensors[target].shape)
        return schema.OperatorT(opcode(model, Op.RESHAPE, 1), [source, shape], [target])

    operators = []
    for op in graph.operators:
        if not _is_per_channel_dense(model, op):
            operators.append(op)
            continue
        source, weights, bias = [*op.inputs, -1][:3]
        kernel, (target,) = graph.tensors[weights], op.outputs
        units, channels = kernel.shape[0], kernel.shape[-1]
        kernel.shape, kernel.shapeSignature = [units, 1, 1, channels], None
        if bias < 0:  # A convolution must have one.
            scales = graph.tensors[source].quantization.scale * kernel.quantization.scale
            bias = constant([0] * units, scales)
        before, after = as_map(source, channels), as_map(target, units)
        options = schema.Conv2DOptionsT(
            schema.Padding.VALID, 1, 1, op.builtinOptions.fusedActivationFunction
        )
        convolution = schema.OperatorT(
            opcode(model, Op.CONV_2D, INT8_CONV_VERSION),
            [before, weights, bias],
            [after],
            schema.BuiltinOptions.Conv2DOptions,
            options,
        )
        operators += [reshape(source, before), convolution, reshape(after, target)]
    graph.operators = operators


def _is_per_channel_dense(model: Any, op: Any) -> bool:
    if not is_dense(model, op):
        return False
    source, kernel = (model.subgraphs[0].tensors[index] for index in op.inputs[:2])
    return source.type == kernel.type == Type.INT8 and len(kernel.quantization.scale) > 1
