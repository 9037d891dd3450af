"""Turns a model's outputs into probabilities, as its spec says."""

import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.spec import SIGMOID_LOGITS, SOFTMAX_LOGITS, ModelSpec


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def require_finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise UsageError(
            "The model gives NaN or infinite outputs. Its training diverged: train it again."
        )
    return outputs


def to_probabilities(outputs: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """Returns (photos, labels). Each row depends on its own photo alone."""
    rows = require_finite(outputs).reshape(len(outputs), -1)
    if activation := {SOFTMAX_LOGITS: softmax, SIGMOID_LOGITS: sigmoid}.get(spec.outputs):
        rows = activation(rows)
    return np.concatenate([1 - rows, rows], 1) if rows.shape[1] == 1 else rows


def observed_ending(outputs: np.ndarray, slack: float = 0.02) -> str:
    """Tells what a model ends in from its answers to probes, where its layers do not show it."""
    rows = outputs.reshape(len(outputs), -1)
    if rows.min() < 0 or rows.max() > 1 + 1e-5:
        return "linear"
    return "softmax" if np.allclose(rows.sum(1), 1, atol=slack) else "sigmoid"
