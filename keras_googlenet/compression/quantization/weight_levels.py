"""Rounds weights one input at a time, and lets the inputs that are still free make up the error.

The method is that of Frantar et al., "GPTQ" (2022).
"""

import functools

import numpy as np
import scipy.linalg

from keras_googlenet.compression.recovery.refitting import refit
from keras_googlenet.conversion.int8 import INT8_PEAK, channel_peaks
from keras_googlenet.graph.graph import Graph


def round_to_int8(graph: Graph, photos: np.ndarray, seed: int = 0) -> Graph:
    """Puts weights on int8's levels, so that the converter's plain rounding changes nothing."""
    levels = np.arange(-INT8_PEAK, INT8_PEAK + 1, dtype=np.float32) / INT8_PEAK
    limit = functools.partial(round_kernel, levels=levels)
    limits = {node.name: limit for node in graph.nodes if node.is_affine}
    return refit(graph, graph, photos, {}, seed, limits)


def round_kernel(
    kernel: np.ndarray, gram: np.ndarray | None, levels: np.ndarray, keep_zeros: bool = False
) -> np.ndarray:
    """Rounds each weight to a level times its output channel's largest weight.

    Args:
        kernel: (inputs, outputs).
        gram: The inputs' Gram matrix. Without it, each weight goes to its nearest level.
        levels: Ascending, from -1 to 1.
        keep_zeros: Whether weights that are zero must stay so.
    """
    peaks = channel_peaks(kernel)
    shares = kernel / peaks
    if gram is None:
        return np.asarray(levels[nearest(levels, shares)] * peaks)
    # A channel that lost its peak would get another int8 scale, and so other levels.
    pinned = (abs(shares) == 1) | ((shares == 0) & keep_zeros)
    order = np.argsort(-gram.diagonal())
    inverse = scipy.linalg.inv(gram[np.ix_(order, order)], assume_a="pos")
    spread = scipy.linalg.cholesky(inverse, lower=True).astype(np.float32)
    errors = np.zeros_like(shares)
    for turn, row in enumerate(order):
        wanted = shares[row] - spread[turn, :turn] @ errors[:turn]
        shares[row] = np.where(pinned[row], shares[row], levels[nearest(levels, wanted)])
        errors[turn] = (wanted - shares[row]) / spread[turn, turn]
    return np.asarray(shares * peaks)


def nearest(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
