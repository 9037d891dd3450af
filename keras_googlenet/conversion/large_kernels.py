"""Writes large dense kernels into a `.tflite`, in place of the inputs that stood for them.

The converter holds over a dozen copies of each constant, which for VGG's dense layers is 8 GB.
"""

import copy
from typing import Any

import keras
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_googlenet.conversion import freezing
from keras_googlenet.conversion.editing import (
    Op,
    Type,
    add_tensor,
    is_dense,
    opcode,
    serialize,
    store,
)
from keras_googlenet.conversion.int8 import INT8_PEAK, channel_peaks
from keras_googlenet.graph.graph import Graph, Node

FLOAT16_DEQUANTIZE_VERSION, PER_CHANNEL_DYNAMIC_VERSION = 3, 12
PARTS = 16


def large_layers(graph: Graph) -> dict[str, Node]:
    """Returns the layers to hold back, by the name of the input that stands for each kernel."""
    return {
        f"kernel_{index}": node
        for index, node in enumerate(graph.nodes)
        if node.kind is keras.layers.Dense
        and node.kernel.size > freezing.MAX_CONSTANT_VALUES
        and len(graph.shapes[node.name]) == 1
    }


def fill_kernels(content: bytes, layers: dict[str, Node], quantization: str) -> bytes:
    """Returns the model with each layer's kernel as a constant, quantized like the others."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    named = {graph.tensors[index].name.decode(): index for index in graph.inputs}
    graph.inputs = [index for name, index in named.items() if name not in layers]
    for name, node in layers.items():
        index = named[name]
        while not is_dense(model, op := next(o for o in graph.operators if index in o.inputs)):
            graph.operators.remove(op)  # It quantized the input.
            (index,) = op.outputs
        tensor = graph.tensors[index]
        tensor.name = f"{node.name}/kernel"
        if quantization == "float32":
            store(model, tensor, node.kernel.T)
        elif quantization == "float16":
            half = copy.copy(tensor)
            half.type, half.name = Type.FLOAT16, f"{node.name}/half"
            code = opcode(model, Op.DEQUANTIZE, FLOAT16_DEQUANTIZE_VERSION)
            source = add_tensor(model, half, node.kernel.astype("<f2").T)
            graph.operators.insert(0, schema.OperatorT(code, [source], [index]))
        else:
            _quantize(model, op, node.kernel)
    return serialize(model)


def _quantize(model: Any, op: Any, kernel: np.ndarray) -> None:
    """Stores int8 weights with a scale for each unit, and a bias to match."""
    tensors = model.subgraphs[0].tensors
    source, weights = (tensors[index] for index in op.inputs[:2])
    scales = channel_peaks(kernel) / INT8_PEAK
    if source.type != Type.INT8:
        op.opcodeIndex = opcode(model, Op.FULLY_CONNECTED, PER_CHANNEL_DYNAMIC_VERSION)
        op.builtinOptions.asymmetricQuantizeInputs = True
    elif op.inputs[2] >= 0:
        bias, step = tensors[op.inputs[2]], source.quantization.scale
        values = model.buffers[bias.buffer].data.view("<i4") * bias.quantization.scale
        # A unit with tiny weights needs a coarser scale, or its bias would overflow.
        scales = np.maximum(scales, abs(values) / step / 2**30).astype(np.float32)
        bias.quantization = _per_unit(step * scales)
        store(model, bias, np.rint(values / (step * scales)).astype("<i4"))
    weights.type, weights.quantization = Type.INT8, _per_unit(scales)
    parts = [np.rint(part / scales).astype(np.int8) for part in np.array_split(kernel, PARTS)]
    store(model, weights, np.concatenate(parts).T)


def _per_unit(scales: np.ndarray) -> schema.QuantizationParametersT:
    return schema.QuantizationParametersT(scale=scales, zeroPoint=np.zeros(len(scales), np.int64))
