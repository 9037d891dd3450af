"""Adds to a `.tflite` that was unpacked as a `schema.ModelT`, and packs it again."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Op, Type = schema.BuiltinOperator, schema.TensorType
# Room for all but the weights. A builder that runs out of room doubles.
TABLES_BYTES = 2**20


def store(model: Any, tensor: schema.TensorT, values: np.ndarray | None) -> None:
    """Gives a tensor a buffer of its own."""
    tensor.buffer = len(model.buffers)
    data = None if values is None else np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    model.buffers.append(schema.BufferT(data))


def add_tensor(model: Any, tensor: schema.TensorT, values: np.ndarray | None = None) -> int:
    store(model, tensor, values)
    model.subgraphs[0].tensors.append(tensor)
    return len(model.subgraphs[0].tensors) - 1


def is_dense(model: Any, op: Any) -> bool:
    return bool(model.operatorCodes[op.opcodeIndex].builtinCode == Op.FULLY_CONNECTED)


def opcode(model: Any, code: int, version: int) -> int:
    known = [(each.builtinCode, each.version) for each in model.operatorCodes]
    if (code, version) not in known:
        model.operatorCodes.append(schema.OperatorCodeT(code, version=version, builtinCode=code))
    return [*known, (code, version)].index((code, version))


def serialize(model: Any) -> bytes:
    weights = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = flatbuffers.Builder(weights + TABLES_BYTES)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])
