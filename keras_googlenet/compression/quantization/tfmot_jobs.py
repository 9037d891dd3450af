"""Quantization-aware training, magnitude pruning and clustering, through `tfmot_process.py`."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from keras import layers

from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization import sparse_clusters
from keras_googlenet.compression.quantization.layer_noise import activation_ranges
from keras_googlenet.conversion.int8 import INT8_PEAK, channel_peaks
from keras_googlenet.core.errors import CheckError
from keras_googlenet.graph.graph import INPUT, Graph

STEPS = 120
INT8_RATE, RATE = 2e-5, 2e-4
# This process holds all of any GPU's memory, so the child keeps to the CPU.
CHILD_SETTINGS = {"TF_USE_LEGACY_KERAS": "1", "CUDA_VISIBLE_DEVICES": "-1"}
WINDOW = ("pool_size", "strides", "padding")
CONVOLUTION = ("kernel_size", "strides", "padding", "dilation_rate", "activation", "use_bias")
# The layers that both Keras versions have, and the settings that mean the same in both.
SHARED_SETTINGS = {
    "Conv2D": (*CONVOLUTION, "filters", "groups"),
    "DepthwiseConv2D": (*CONVOLUTION, "depth_multiplier"),
    "Dense": ("units", "activation", "use_bias"),
    "MaxPooling2D": WINDOW,
    "AveragePooling2D": WINDOW,
    "GlobalAveragePooling2D": ("keepdims",),
    "GlobalMaxPooling2D": ("keepdims",),
    "ZeroPadding2D": ("padding",),
    "Rescaling": ("scale", "offset"),
    "Activation": ("activation",),
    "ReLU": ("max_value", "negative_slope", "threshold"),
    "Concatenate": ("axis",),
    "Reshape": ("target_shape",),
    "Flatten": (),
    "Add": (),
    "Multiply": (),
}


class Lessons(NamedTuple):
    """Pixels, and the logits to give for them."""

    task: str
    pixels: np.ndarray
    logits: np.ndarray


def unsupported_layers(graph: Graph) -> list[str]:
    return [
        n.name
        for n in graph.nodes
        if n.kind.__name__ not in SHARED_SETTINGS
        or not n.kind.__module__.startswith("keras.src.layers")
        or callable(n.activation)
        or n.config.get("data_format") == "channels_first"
    ]


def train_for_int8(
    graph: Graph, lessons: Lessons, calibration: np.ndarray, options: ExportOptions
) -> Graph:
    """Trains with weights and outputs rounded as LiteRT will round them.

    Raises:
        CheckError: If the graph has layers that Keras 2 lacks, or the child process fails.
    """
    if unsupported := unsupported_layers(graph):
        raise CheckError(f"--qat cannot train the layers {unsupported}. Export without it.")
    ranges = activation_ranges(graph, calibration)
    return _train(graph, lessons, options, {"ranges": ranges, "rate": INT8_RATE})


def train_constrained(graph: Graph, lessons: Lessons, options: ExportOptions) -> Graph:
    """Trains a graph from `sparse_clusters.constrain`, which keeps its zeros and clusters."""
    large = sparse_clusters.large_layers(graph)
    job = {"large": large, "sparsity": options.sparsity, "clusters": options.clusters, "rate": RATE}
    return _train(graph, lessons, options, job | {"int8_peak": INT8_PEAK})


def _with_unit_peaks(graph: Graph, peaks: Mapping[str, np.ndarray]) -> Graph:
    """Moves each channel's scale out of its kernel. Exact.

    Channels can then share their clusters, and one learning rate suits all layers.
    """
    for name, peak in peaks.items():
        node = graph[name]
        graph = graph.insert_after(name, layers.Activation(node.activation, name=f"{name}_after"))
        graph = graph.insert_after(name, layers.Rescaling(peak.tolist(), name=f"{name}_peaks"))
        graph = graph.update(node.scaled(1 / peak).configure(activation="linear"))
    return graph


def _train(graph: Graph, lessons: Lessons, options: ExportOptions, job: dict[str, Any]) -> Graph:
    peaks = {n.name: channel_peaks(n.kernel) for n in graph.nodes if n.is_affine}
    trained = _run_twin(_with_unit_peaks(graph, peaks), lessons, options, job)
    scaled = {
        name: graph[name].with_weights(trained[name].kernel * peak, trained[name].bias * peak)
        for name, peak in peaks.items()
    }
    return graph.with_nodes(
        scaled.get(node.name, node.replace(weights=trained[node.name].weights))
        for node in graph.nodes
    )


def _run_twin(graph: Graph, lessons: Lessons, options: ExportOptions, job: dict[str, Any]) -> Graph:
    job = job | {
        "task": lessons.task,
        "input": INPUT,
        "size": graph.size,
        "nodes": [
            {
                "name": node.name,
                "kind": node.kind.__name__,
                "config": {key: node.config[key] for key in SHARED_SETTINGS[node.kind.__name__]},
                "inputs": node.inputs,
                "weights": len(node.weights),
            }
            for node in graph.nodes
        ],
        "steps": max(2, STEPS if options.distill_steps is None else options.distill_steps),
        "seed": options.seed,
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job), "utf-8")
        arrays: dict[str, Any] = {
            f"{n.name}.{i}": w for n in graph.nodes for i, w in enumerate(n.weights)
        }
        np.savez(folder / "weights.npz", **arrays)
        np.save(folder / "pixels.npy", lessons.pixels)
        np.save(folder / "logits.npy", lessons.logits)
        child = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.tfmot_process", scratch],
            env=os.environ
            | CHILD_SETTINGS
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if child.returncode:
            raise CheckError(
                f"tensorflow-model-optimization failed: {child.stderr.strip()[-1500:]}"
            )
        with np.load(folder / "result.npz") as result:
            return graph.with_nodes(
                node.replace(
                    weights=tuple(result[f"{node.name}.{i}"] for i in range(len(node.weights)))
                )
                for node in graph.nodes
            )
