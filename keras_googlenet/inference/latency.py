"""Times models fairly on a machine whose speed drifts."""

import dataclasses
import functools
import os
import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from keras_googlenet.images.decoding import Source
from keras_googlenet.inference.prediction import Predictor

WARM_UP = 3
# Consecutive runs keep a model's weights in the cache, as they are in an app.
RUNS_A_TURN = 5


@dataclasses.dataclass(frozen=True)
class Latency:
    p50_ms: float
    p95_ms: float


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """One model at one thread count.

    Attributes:
        load_ms: From the file to a model that is ready. For Keras and SavedModel, this includes
            importing TensorFlow.
        peak_memory_mb: What the model added to the process's peak; on Android, the whole peak of
            `benchmark_model`. A browser does not tell.
        delegate: What ran the model.
    """

    model: str
    device: str
    threads: int
    p50_ms: float
    p95_ms: float
    load_ms: float
    peak_memory_mb: float | None
    size_mb: float
    delegate: str = "cpu"


type Show = Callable[[list[Benchmark]], None]


def time_interleaved(calls: Sequence[Callable[[], object]], runs: int = 50) -> list[Latency]:
    """Times the calls in turns, so that drift hits all of them alike."""
    for call in [*calls] * WARM_UP:
        call()
    times: list[list[float]] = [[] for _ in calls]
    for done in range(0, runs, RUNS_A_TURN):
        for call, record in zip(calls, times, strict=True):
            for _ in range(min(RUNS_A_TURN, runs - done)):
                start = time.perf_counter()
                call()
                record.append(1000 * (time.perf_counter() - start))
    return [Latency(*np.percentile(record, (50, 95)).tolist()) for record in times]


def inference(model: Predictor, photo: Source | None = None) -> Callable[[], object]:
    """Returns a call that answers for one decoded photo, or for noise."""
    pixels = np.random.default_rng(0).integers(256, size=(*model.size, 3), dtype=np.uint8)
    return functools.partial(
        model.confident().run, [model.prepare(pixels if photo is None else photo)]
    )


def describe_machine() -> str:
    """Names the machine that a latency holds for."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text("utf-8").splitlines() if info.exists() else []
    names = [
        line.partition(":")[2].strip() for line in lines if line.startswith(("model name", "Model"))
    ]
    processor = names[0] if names else platform.processor()
    return f"{processor}, {platform.machine()}, {os.cpu_count()} cores, {platform.system()}".lstrip(
        ", "
    )
