"""Quantization-aware training, magnitude pruning and clustering, through `twin.py`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_googlenet.errors import CheckError
from keras_googlenet.optimization.graph import INPUT, Graph
from keras_googlenet.optimization.options import ExportOptions
from keras_googlenet.optimization.rounding import activation_ranges

STEPS = 120
RATE = 1e-4
# Smaller layers add little to a download, and suffer most from losing weights.
LARGE_LAYER = 4096
WINDOW = ("pool_size", "strides", "padding")
# The layers that both Keras versions have, and the settings that mean the same in both.
SHARED_SETTINGS = {
    "Conv2D": (
        "filters",
        "kernel_size",
        "strides",
        "padding",
        "dilation_rate",
        "groups",
        "activation",
        "use_bias",
    ),
    "DepthwiseConv2D": (
        "kernel_size",
        "strides",
        "padding",
        "dilation_rate",
        "depth_multiplier",
        "activation",
        "use_bias",
    ),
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


def unsupported_layers(graph: Graph) -> list[str]:
    return [
        n.name
        for n in graph.nodes
        if n.kind.__name__ not in SHARED_SETTINGS
        or not n.kind.__module__.startswith("keras.src.layers")
    ]


def retrain(graph: Graph, pixels: np.ndarray, targets: np.ndarray, options: ExportOptions) -> Graph:
    """Trains for int8, then prunes, then clusters, as `options` ask, while imitating `targets`.

    Raises:
        CheckError: If the graph has layers that Keras 2 lacks, or the child process fails.
    """
    if unsupported := unsupported_layers(graph):
        raise CheckError(
            f"--qat, --sparsity and --clusters cannot train the layers {unsupported}. Export "
            "without them."
        )
    job = {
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
        "large": [
            node.name
            for node in graph.nodes[:-1]
            if node.is_affine and node.kernel.size >= LARGE_LAYER
        ],
        "ranges": activation_ranges(graph, pixels[:64]) if options.qat else None,
        "sparsity": options.sparsity,
        "clusters": options.clusters,
        "steps": max(2, STEPS if options.distill_steps is None else options.distill_steps),
        "rate": RATE,
        "seed": options.seed,
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job))
        arrays: dict[str, Any] = {
            f"{n.name}.{i}": w for n in graph.nodes for i, w in enumerate(n.weights)
        }
        np.savez(folder / "weights.npz", **arrays)
        np.save(folder / "pixels.npy", pixels)
        np.save(folder / "targets.npy", targets)
        child = subprocess.run(
            [sys.executable, "-P", str(Path(__file__).with_name("twin.py")), scratch],
            env=os.environ | {"TF_USE_LEGACY_KERAS": "1"},
            capture_output=True,
            text=True,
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
