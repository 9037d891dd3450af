"""Turns a budget into an input size and a number of MACs, or refuses it."""

import math
import time
from collections.abc import Callable

import keras
import numpy as np

from keras_googlenet.compression.edits import lrn, sensitivity
from keras_googlenet.compression.edits.planning import Planner
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.core.cost import PAPER_MACS, describe_excess, round_up
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.spec import Size
from keras_googlenet.graph.endings import ANSWER
from keras_googlenet.graph.graph import Graph
from keras_googlenet.graph.reading import graft
from keras_googlenet.images.framing import MIN_SIZE
from keras_googlenet.inference.boxes import STRIDES
from keras_googlenet.inference.latency import describe_machine, inference, time_interleaved
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.models import catalog

SIZE_STEP = 16
# Layers are thinned to this share of their MACs, and beyond that the input shrinks.
KEPT_SHARE = 0.25
TIMED_RUNS = 100
LATENCY_MARGIN, LATENCY_TOLERANCE = 0.95, 1.1
# A shared machine runs up to this many times as slow, for spells of up to this many seconds.
SLOWDOWN, SLOW_SPELL = 2, 90
# Any network can be brought to this share of its MACs, so such a budget needs no trial.
SURELY_REACHABLE = 0.2


def measure_latencies(*contents: bytes) -> list[float]:
    """Returns each file's median milliseconds for one image on one thread, timed in turns."""
    calls = [inference(LiteModel(content, UNNAMED)) for content in contents]
    return [latency.p50_ms for latency in time_interleaved(calls, TIMED_RUNS)]


def outwait[T](measure: Callable[[], T], excess: Callable[[T], float]) -> T:
    """Repeats a timing through a slow spell, until its `excess` is 1 or less. Returns the best.

    Other work only ever adds time, so a model that is too slow cannot pass by luck.
    """
    best, deadline = measure(), time.monotonic() + SLOW_SPELL
    while 1 < excess(best) < SLOWDOWN and time.monotonic() < deadline:
        best = min(best, measure(), key=excess)
    return best


def graph_latency(graph: Graph, quantization: str, limit_ms: float = math.inf) -> float:
    """Times a graph's shape, patiently if it is over the limit. Noise calibrates it."""
    whole = graph if graph.has_boxes else graft(graph, ANSWER, keras.layers.Softmax())
    content = convert(whole, quantization, _noise(graph.size))
    return outwait(lambda: measure_latencies(content)[0], lambda ms: ms / limit_ms)


def full_size(graph: Graph, options: ExportOptions) -> Size:
    """Returns the largest input that the export may have."""
    size = (options.image_size, options.image_size) if options.image_size else graph.size
    if size != graph.size and not graph.takes_any_size:
        raise UsageError(
            f"This model's layers need an input of {graph.size[0]}x{graph.size[1]}. Leave out "
            "--image-size."
        )
    if graph.has_boxes and size[0] % STRIDES[-1]:
        raise UsageError(f"A detector's --image-size must be a multiple of {STRIDES[-1]}.")
    return size


def size_for(graph: Graph, options: ExportOptions, macs: float) -> Size:
    """Returns the input size that suits a number of MACs."""
    size = full_size(graph, options)
    if options.image_size or not graph.takes_any_size:
        return size
    scale = max(math.sqrt(macs / (KEPT_SHARE * graph.macs)), MIN_SIZE / min(size))
    if scale >= 1:
        return size
    step = STRIDES[-1] if graph.has_boxes else SIZE_STEP
    height, width = (min(side, round(side * scale / step) * step) for side in size)
    return height, width


def require_consent(name: str, graph: Graph, options: ExportOptions) -> None:
    """Refuses to cut down a network that the user named, unless they gave a budget for it."""
    macs = graph.resized(full_size(graph, options)).macs
    if name != catalog.DEFAULT and options.max_macs is None and macs > PAPER_MACS:
        raise UsageError(
            f"{describe_excess(name, macs)} Pass --max-macs {PAPER_MACS:.2g} to have it "
            "compressed to fit."
        )


def require_reachable(graph: Graph, options: ExportOptions, reserved: int) -> None:
    """Refuses a budget that even the smallest graph misses, with `reserved` MACs for its tail."""
    graph = graph.resized(full_size(graph, options))
    if options.max_latency_ms is None and options.mac_budget >= SURELY_REACHABLE * graph.macs:
        return
    graph = graph.resized(size_for(graph, options, 1))
    graph = lrn.remove_lrn(graph, _noise(graph.size), steps=0)
    planner = Planner(graph, sensitivity.uninformed(graph))
    plan = planner.plan(0)
    hint = " A smaller --image-size, or none, goes lower." if options.image_size else ""
    if plan.macs + reserved > options.mac_budget:
        raise UsageError(
            f"No version of this model fits {options.mac_budget:,.0f} MACs. The nearest budget "
            f"that works is --max-macs {round_up(plan.macs + reserved):.2g}.{hint}"
        )
    if options.max_latency_ms is not None:
        least = graph_latency(planner.apply(plan), options.quantization, options.max_latency_ms)
        if least > options.max_latency_ms:
            raise UsageError(
                f"No version of this model runs in {options.max_latency_ms:g} ms on this machine "
                f"({describe_machine()}). The nearest budget that works is --max-latency-ms "
                f"{round_up(1.15 * least):.2g}.{hint}"
            )


def macs_within(
    limit_ms: float, most: float, latency_at: Callable[[float], float], guess: float
) -> float:
    """Finds about the most MACs, up to `most`, whose measured latency is under the limit."""
    macs, fitting = min(guess, most), []
    for _ in range(5):
        ratio = LATENCY_MARGIN * limit_ms / latency_at(macs)
        if ratio >= LATENCY_MARGIN:
            fitting.append(macs)
            if ratio < 1.08 or macs == most:
                break
        # Some of the time is fixed, so MACs must move further than the ratio.
        macs = min(macs * ratio**1.25, most)
    return max(fitting, default=macs)


def _noise(size: Size) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(1, *size, 3), dtype=np.uint8)
