"""Compares networks on weights, MACs, int8 file size and latency, timed in turns.

    python tools/families.py [NAME...]

Each has 1000 classes and random weights, and is converted whole, with any LRN replaced.
"""

import contextlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import keras_googlenet as kg
from keras_googlenet.compression.edits import folding, lrn
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.spec import CLASSIFICATION
from keras_googlenet.graph.reading import read
from keras_googlenet.inference.latency import describe_machine, inference, time_interleaved
from keras_googlenet.tasks import TASKS

NAMES = (
    "googlenet",
    "googlenet-torchvision",
    "googlenet-naive",
    "constrained-a",
    "constrained-j-prime",
    "vgg-a",
    "vgg16",
)


def export(name):
    noise = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype=np.uint8)
    model = kg.NETWORKS[name].build(weights=None)
    graph = lrn.remove_lrn(folding.simplify(read(model)), noise, steps=0)
    with contextlib.redirect_stdout(sys.stderr):
        return kg.count_cost(model), convert(TASKS[CLASSIFICATION].ending(graph), "int8", noise)


def main():
    names, rows, calls = sys.argv[1:] or NAMES, [], []
    # A process for each, since TensorFlow keeps gigabytes of each VGG that it converts.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        exports = list(pool.map(export, names))
    for name, (cost, content) in zip(names, exports, strict=True):
        rows.append(f"`{name}` | {cost.weights:,} | {cost.macs:,} | {len(content) / 1e6:.1f}")
        calls.append(inference(kg.Classifier(content, UNNAMED)))
    print(f"{describe_machine()}\n\n| Network | Weights | MACs | MB | ms | x {names[0]}'s time |")
    print("|---|--:|--:|--:|--:|--:|")
    times = [latency.p50_ms for latency in time_interleaved(calls, 15)]
    for row, time in zip(rows, times, strict=True):
        print(f"| {row} | {time:.0f} | {time / times[0]:.2f} |")


if __name__ == "__main__":
    main()
