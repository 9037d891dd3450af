"""Sends requests to a SavedModel through TensorFlow's C API, with no TensorFlow in Python.

Reads a pickle of (library, folder, requests) from stdin. A request is (input, output, values).
Writes each request's floats, strings or error, and then the library's version and op list.
"""

import ctypes
import pickle
import sys
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np

FLOAT, STRING, STRING_BYTES = 1, 7, 24
TYPES = {"uint8": 4, "int32": 3}


class Port(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def call(name, *arguments, gives=c_void_p):
    function = getattr(library, f"TF_{name}")
    function.restype = gives
    result = function(*arguments)
    return c_void_p(result) if gives is c_void_p else result


def port(name):
    operation, index = name.split(":")
    return Port(call("GraphOperationByName", graph, operation.encode()), int(index))


def allocate(kind, shape, size):
    tensor = call(
        "AllocateTensor", kind, (c_int64 * len(shape))(*shape), len(shape), c_size_t(size)
    )
    return tensor, call("TensorData", tensor).value


def to_tensor(values):
    if isinstance(values, np.ndarray):
        tensor, data = allocate(TYPES[values.dtype.name], values.shape, values.nbytes)
        ctypes.memmove(data, values.tobytes(), values.nbytes)
        return tensor
    tensor, data = allocate(STRING, [len(values)], STRING_BYTES * len(values))
    for index, content in enumerate(values):
        call("StringInit", cell := c_void_p(data + STRING_BYTES * index))
        call("StringCopy", cell, content, c_size_t(len(content)))
    return tensor


def run(source, target, values):
    feed, result = to_tensor(values), c_void_p()
    ends = (byref(port(source)), byref(feed), 1, byref(port(target)), byref(result), 1)
    call("SessionRun", session, None, *ends, None, 0, None, status)
    if call("GetCode", status, gives=c_int):
        return call("Message", status, gives=c_char_p).decode(errors="replace")
    data, count = call("TensorData", result), call("TensorElementCount", result, gives=c_int64)
    if call("TensorType", result, gives=c_int) == FLOAT:
        return np.frombuffer(ctypes.string_at(data, 4 * count), np.float32).reshape(len(values), -1)
    cells = [c_void_p(data.value + STRING_BYTES * index) for index in range(count)]
    return [
        ctypes.string_at(call("StringGetDataPointer", c), call("StringGetSize", c, gives=c_size_t))
        for c in cells
    ]


path, folder, requests = pickle.load(sys.stdin.buffer)
library = ctypes.CDLL(path)
graph, status, options = call("NewGraph"), call("NewStatus"), call("NewSessionOptions")
tags = (c_char_p * 1)(b"serve")
session = call(
    "LoadSessionFromSavedModel", options, None, folder.encode(), tags, 1, graph, None, status
)
if not session:
    sys.exit(call("Message", status, gives=c_char_p))
ops = ctypes.string_at(*(c_size_t * 2).from_address(call("GetAllOpList").value))
replies = [run(*request) for request in requests]
pickle.dump((replies, call("Version", gives=c_char_p).decode(), ops), sys.stdout.buffer)
