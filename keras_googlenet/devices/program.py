"""Google's `benchmark_model` program: where it comes from, and what it reports."""

import hashlib
import math
import re
from pathlib import Path
from typing import Any

import platformdirs
import urllib3
from google.protobuf import descriptor_pb2, message, message_factory

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import replacing

VERSION = "2.3.0"
URL = f"https://storage.googleapis.com/litert/binaries/{VERSION}/android_arm64/benchmark_model"
SHA256 = "844d518d490a42e73472477f9f793605d24ed95c77c9ab55d55614dc68d52b7a"
DOWNLOADED_ABI = "arm64-v8a"
ELF_MACHINES = {183: "arm64-v8a", 40: "armeabi-v7a", 62: "x86_64", 3: "x86"}
DELEGATION = re.compile(r"Replacing (\d+) (?:out of (\d+) )?node\(s\) with delegate \((\w+)\)")
COMPILATION = re.compile(r"Partitioned subgraph<0>, selected (\d+) ops, from a total of (\d+) ops")

_Field = descriptor_pb2.FieldDescriptorProto
# The fields that we read of LiteRT's benchmark_result.proto.
RESULT_FIELDS = {
    "Result": {"latency": (2, "Latency"), "memory": (3, "Memory")},
    "Latency": {"median_ms": (5, "float"), "p95_ms": (7, "float"), "init_ms": (8, "float")},
    "Memory": {"overall_kb": (2, "int64"), "peak_mb": (3, "float")},
}


def download() -> Path:
    """Returns the program from the cache, fetching it if need be."""
    path = platformdirs.user_cache_path("keras-googlenet") / f"benchmark_model-{VERSION}"
    if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256:
        return path
    fix = "Get it yourself, and pass --benchmark-binary FILE."
    try:
        reply = urllib3.request("GET", URL, timeout=60, retries=2)
    except urllib3.exceptions.HTTPError as error:
        raise UsageError(f"Could not download {URL}. {fix}") from error
    if hashlib.sha256(reply.data).hexdigest() != SHA256:
        raise UsageError(f"{URL} gave status {reply.status}, and not the expected file. {fix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(reply.data)
    return path


def built_for(program: Path) -> str | None:
    """Returns the ABI in a program's ELF header, if it has one."""
    with program.open("rb") as file:
        header = file.read(20)
    if not header.startswith(b"\x7fELF"):
        return None
    return ELF_MACHINES.get(int.from_bytes(header[18:], "little"), "another processor")


def read_result(content: bytes) -> dict[str, Any]:
    """Returns the figures of a result file, under the names that `Benchmark` gives them."""
    try:
        result = _result_class().FromString(content)
    except message.DecodeError as error:
        raise UsageError("benchmark_model wrote a damaged result. Try again.") from error
    latency, memory = result.latency, result.memory
    figures = {"p50_ms": latency.median_ms, "p95_ms": latency.p95_ms, "load_ms": latency.init_ms}
    if not all(0 < value < math.inf for value in figures.values()):
        raise UsageError("benchmark_model's result has no latency. Use a newer build of it.")
    peak = (memory.peak_mb * 2**20 or memory.overall_kb * 2**10) / 1e6
    return figures | {"peak_memory_mb": peak if 0 < peak < math.inf else None}


def describe_delegation(delegate: str, log: str) -> str:
    """Says what ran the model. The program falls back to the CPU and still prints a latency."""
    if delegate == "cpu":
        return delegate
    taken = [row for row in DELEGATION.findall(log) if "xnnpack" not in row[2].lower()]
    applied = re.search(r"applied (?!XNN)\w+ .* (completely|partially) executed", log)
    if re.search(r"will not be executed by the delegate|Failed to apply", log):
        pass
    elif taken:
        ops, total, kernel = taken[0]
        if "Dispatch" in kernel:
            # An NPU's compiler merges what it takes into one operator, so only its count is true.
            if compiled := COMPILATION.search(log):
                ops, total = compiled.groups()
            elif ops != total:
                return f"{delegate} (share unknown)"
        if 2 * int(ops) >= int(total or ops):
            return delegate if total in (ops, "") else f"{delegate} ({ops} of {total} ops)"
    elif applied:
        return delegate if applied[1] == "completely" else f"{delegate} (in part)"
    raise UsageError(
        f"The {delegate.upper()} did not take the model, which fell back to the CPU. This phone "
        "may lack the driver or libraries. Use --delegate cpu."
    )


def _result_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="benchmark_result.proto")
    for name, fields in RESULT_FIELDS.items():
        add_field = file.message_type.add(name=name).field.add
        for field, (number, kind) in fields.items():
            if kind in RESULT_FIELDS:
                add_field(name=field, number=number, type=_Field.TYPE_MESSAGE, type_name=kind)
            else:
                add_field(name=field, number=number, type=_Field.Type.Value(f"TYPE_{kind.upper()}"))
    return message_factory.GetMessages([file])["Result"]
