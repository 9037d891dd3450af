"""Moves a model's pixel scaling into its first convolution, which saves two passes over a photo."""

import numpy as np
from keras import layers

from keras_googlenet.conversion.int8 import INT8_PEAK, channel_peaks
from keras_googlenet.graph.graph import INPUT, Graph


def fold_scaling(graph: Graph) -> Graph:
    """Folds, for int8, a `Rescaling` of the input that only an unpadded convolution reads."""
    match graph.consumers(INPUT):
        case [scaling] if scaling.kind is layers.Rescaling:
            first, *others = graph.consumers(scaling.name) or [scaling]
        case _:
            return graph
    if others or not first.is_affine or first.config.get("padding") != "valid":
        return graph
    scale, offset = (np.reshape(scaling.config[key], (-1, 1)) for key in ("scale", "offset"))
    kernel = first.kernel * scale
    # Raw pixels are far from zero, so the bias must cancel the kernel as it will be rounded.
    step = channel_peaks(kernel) / INT8_PEAK
    rounded = np.rint(kernel / step) * step
    bias = first.bias + (first.kernel * offset + (kernel - rounded) * INT8_PEAK).sum((0, 1, 2))
    return graph.update(first.with_weights(rounded, bias)).bypass(scaling.name)
