"""Measures models on this machine, on an Android phone or in a browser."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from keras_googlenet.bundle.locating import locate_model, locate_tflite, stored_megabytes
from keras_googlenet.bundle.opening import open_model
from keras_googlenet.core.errors import UsageError, require_range
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.parallel import core_count
from keras_googlenet.inference.latency import (
    Benchmark,
    Show,
    describe_machine,
    inference,
    time_interleaved,
)

DEVICES = ("host", "android", "browser")


def benchmark(
    models: PathLike | Sequence[PathLike],
    threads: Sequence[int] | None = None,
    runs: int = 50,
    *,
    device: str = "host",
    serial: str | None = None,
    delegate: str = "cpu",
    benchmark_binary: PathLike | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    show: Show | None = None,
) -> list[Benchmark]:
    """Times one image through each model, for each thread count.

    Args:
        models: One or more bundle folders or `.tflite` files. On this machine, also `.keras`
            files and SavedModels.
        threads: The default is 1, 2 and 4, as far as there are cores. A browser has one.
        runs: The timed inferences.
        device: `host` for this machine, `android` for a phone on adb, or `browser`, which logs an
            address to open and waits for the page's timings.
        serial: The Android phone, if several are attached.
        delegate: `cpu`, or on Android `gpu` or `npu`.
        benchmark_binary: Google's `benchmark_model` for the phone. The default is downloaded.
        host: The address that the page is served on.
        port: Its port. 0 takes any that is free.
        show: Takes each of a browser's runs. With it the page is served on, for a reload, until
            Ctrl-C or, away from a terminal, half a minute with no run.
    """
    require_range("--runs", runs, 1, 1e6)
    for count in threads or ():
        require_range("--threads", count, 1, 256)
    if device not in DEVICES:
        raise UsageError(f"--device must be one of {DEVICES}. Received: {device!r}")
    if device != "android" and (serial or benchmark_binary or delegate != "cpu"):
        raise UsageError("--serial, --delegate and --benchmark-binary need --device android.")
    names = [os.fspath(m) for m in ([models] if isinstance(models, (str, os.PathLike)) else models)]
    if device == "host":
        for name in names:
            locate_model(name)
        counts = threads or [count for count in (1, 2, 4) if count <= core_count()]
        return [_measure_in_child(name, count, runs) for name in names for count in counts]

    files = [(name, locate_tflite(name)) for name in names]
    if device == "android":
        from keras_googlenet.devices.android import benchmark_android

        binary = Path(benchmark_binary) if benchmark_binary else None
        return benchmark_android(files, threads, runs, serial, delegate, binary)
    if set(threads or ()) - {1}:
        raise UsageError("A browser runs the model on one thread. Leave out --threads.")
    from keras_googlenet.devices.browser import benchmark_browser

    return benchmark_browser(files, runs, host, port, show)


def _measure_in_child(model: str, threads: int, runs: int) -> Benchmark:
    """Uses a fresh process, so that load time and memory are the model's own."""
    limits = {"TF_NUM_INTRAOP_THREADS": str(threads), "TF_NUM_INTEROP_THREADS": "1"}
    python = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, "-m", __name__, model, str(threads), str(runs)]
    child = subprocess.run(command, env=os.environ | limits | python, capture_output=True)
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(reason or f"{model} crashed the runtime.")
    return Benchmark(**json.loads(child.stdout))


def _measure(model: str, threads: int, runs: int) -> Benchmark:
    path = locate_model(model)
    before, start = _peak_memory_mb(), time.perf_counter()
    predictor = open_model(path, UNNAMED, threads)
    load_ms = 1000 * (time.perf_counter() - start)
    (latency,) = time_interleaved([inference(predictor)], runs)
    return Benchmark(
        model,
        describe_machine(),
        threads,
        latency.p50_ms,
        latency.p95_ms,
        load_ms,
        _peak_memory_mb() - before,
        stored_megabytes(path),
    )


def _peak_memory_mb() -> float:
    if sys.platform == "linux":  # There `ru_maxrss` starts from the parent's peak.
        status = Path("/proc/self/status").read_bytes()
        return int(status.partition(b"VmHWM:")[2].split()[0]) * 1024 / 1e6
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    try:
        print(
            json.dumps(
                dataclasses.asdict(_measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
            )
        )
    except UsageError as error:
        sys.exit(" ".join(str(error).split()))
