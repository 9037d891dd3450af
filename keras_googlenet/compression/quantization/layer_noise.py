"""Measures what rounding to int8 does to each layer."""

import numpy as np

from keras_googlenet.compression.quantization.equalization import layer_outputs
from keras_googlenet.conversion.int8 import INT8_PEAK, channel_peaks
from keras_googlenet.graph.graph import Graph


def activation_ranges(graph: Graph, photos: np.ndarray) -> dict[str, tuple[float, float]]:
    """Returns the range that calibration gives each convolution's and dense layer's output."""
    ranges = {node.name: (0.0, 1e-6) for node in graph.nodes if node.is_affine}
    for name, maps in layer_outputs(graph, list(ranges), photos):
        ranges[name] = (
            min(ranges[name][0], float(maps.min())),
            max(ranges[name][1], float(maps.max())),
        )
    return ranges


def rounding_errors(graph: Graph, photos: np.ndarray) -> dict[str, float]:
    """Returns each layer's own error, from rounding its weights and its output, largest first.

    Errors are relative: 0.01 is noise of 1% of the signal.
    """
    ranges = activation_ranges(graph, photos)
    errors = {}
    for name, maps in layer_outputs(graph, list(ranges), photos[:8]):
        kernel = graph[name].kernel.reshape(-1, graph[name].width)
        low, high = ranges[name]
        errors[name] = float(
            np.hypot(
                _noise(maps, (high - low) / 255), _noise(kernel, channel_peaks(kernel) / INT8_PEAK)
            )
        )
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _noise(values: np.ndarray, step: np.ndarray | float) -> float:
    step = np.maximum(step, 1e-20)
    return float(
        np.linalg.norm(np.rint(values / step) * step - values) / (np.linalg.norm(values) + 1e-20)
    )
