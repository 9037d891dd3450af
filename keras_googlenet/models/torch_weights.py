"""Reads PyTorch's weights, in Keras's layout."""

import pickle
from pathlib import Path

import numpy as np

from keras_googlenet.core.errors import UsageError

State = dict[str, np.ndarray]


def read_state(path: Path) -> State:
    """Reads a `.safetensors` file, or a state dict. Neither way runs code from the file."""
    damaged = UsageError(f"{path} is damaged, or holds more than a network's tensors.")
    if path.suffix == ".safetensors":
        import safetensors.numpy

        try:
            return safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise damaged from error
    try:
        import torch
    except ImportError as error:
        raise UsageError(
            f"Reading {path} needs PyTorch. Install this package's `torch` extra, or pass the "
            "weights as a .safetensors file."
        ) from error
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in state.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError) as error:
        raise damaged from error


def convolution(state: State, name: str) -> list[np.ndarray]:
    bias = [state[f"{name}.bias"]] if f"{name}.bias" in state else []
    return [state[f"{name}.weight"].transpose(2, 3, 1, 0), *bias]


def dense(state: State, name: str, side: int = 1) -> list[np.ndarray]:
    """Reads a layer on a flattened `side` x `side` map, which PyTorch flattens channels first."""
    kernel = state[f"{name}.weight"]
    kernel = kernel.reshape(len(kernel), -1, side, side).transpose(2, 3, 1, 0)
    return [kernel.reshape(-1, kernel.shape[-1]), state[f"{name}.bias"]]


def batch_norm(state: State, name: str) -> list[np.ndarray]:
    """Returns a `FusedBatchNormalization`'s weights, with its statistics marked as settled."""
    keys = ("weight", "bias", "running_mean", "running_var")
    return [*(state[f"{name}.{key}"] for key in keys), np.array(1000, np.float32)]
