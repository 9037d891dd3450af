"""Measures a model on this machine, in a fresh process so that load time and memory are its own."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from keras_googlenet.bundle.opening import locate_model, open_model
from keras_googlenet.data.sources import PathLike
from keras_googlenet.errors import UsageError, require_range
from keras_googlenet.runtime.labels import UNNAMED
from keras_googlenet.runtime.latency import describe_machine, inference, time_interleaved
from keras_googlenet.runtime.parallel import core_count


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """One model at one thread count.

    Attributes:
        load_ms: From the path to a model that is ready. For Keras and SavedModel, this includes
            importing TensorFlow.
        peak_memory_mb: What loading and running the model added to the process's peak.
    """

    model: str
    device: str
    threads: int
    p50_ms: float
    p95_ms: float
    load_ms: float
    peak_memory_mb: float
    size_mb: float


def benchmark(
    model: PathLike, threads: Sequence[int] | None = None, runs: int = 50
) -> list[Benchmark]:
    """Times one image through a model, for each thread count.

    Args:
        model: A bundle folder, `.tflite`, `.keras` file or SavedModel.
        threads: The default is 1, 2 and 4, as far as this machine has cores.
        runs: The timed inferences.
    """
    require_range("--runs", runs, 1, 1e6)
    locate_model(model)
    results = []
    for count in threads or [count for count in (1, 2, 4) if count <= core_count()]:
        require_range("--threads", count, 1, 256)
        limits = {"TF_NUM_INTRAOP_THREADS": str(count), "TF_NUM_INTEROP_THREADS": "1"}
        root = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [sys.executable, "-m", __name__, os.fspath(model), str(count), str(runs)]
        child = subprocess.run(
            command, env=os.environ | limits | root, capture_output=True, text=True, check=False
        )
        if child.returncode:
            raise UsageError(
                child.stderr.strip().rpartition("\n")[2] or f"{model} crashed the runtime."
            )
        results.append(Benchmark(**json.loads(child.stdout)))
    return results


def _measure(model: str, threads: int, runs: int) -> Benchmark:
    path = locate_model(model)
    before, start = _peak_memory_mb(), time.perf_counter()
    predictor = open_model(path, UNNAMED, threads)
    load_ms = 1000 * (time.perf_counter() - start)
    (latency,) = time_interleaved([inference(predictor)], runs)
    files = (
        [path]
        if path.is_file()
        else [p for p in path.rglob("*") if p.is_file() and p.parent.name != "assets.extra"]
    )
    size_mb = sum(file.stat().st_size for file in files) / 1e6
    return Benchmark(
        model,
        describe_machine(),
        threads,
        latency.p50_ms,
        latency.p95_ms,
        load_ms,
        _peak_memory_mb() - before,
        size_mb,
    )


def _peak_memory_mb() -> float:
    if sys.platform == "linux":  # There `ru_maxrss` starts from the parent's peak.
        return (
            int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
            * 1024
            / 1e6
        )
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
