"""How LiteRT stores weights in int8: symmetric, with a scale for each output channel."""

import numpy as np

INT8_PEAK = 127


def channel_peaks(kernel: np.ndarray) -> np.ndarray:
    """Returns each output channel's largest weight, or 1 if it has none. It copies no kernel."""
    inputs = tuple(range(kernel.ndim - 1))
    peaks = np.maximum(kernel.max(inputs), -kernel.min(inputs))
    return np.where(peaks > 1e-20, peaks, 1)
