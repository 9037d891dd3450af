"""Loads the `.h5` files of Keras 2, such as Teachable Machine's.

Keras 3's own loader fails on their depthwise layers, nested models and arithmetic. This one makes
only stock layers, so it runs no code from the file.
"""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
from keras import layers, ops
from keras.src.legacy.saving import json_utils, legacy_h5_format, saving_options

type Config = dict[str, Any]

MODELS = ("Sequential", "Functional", "Model")
IGNORED = ("name", "training")
# TensorFlow's functions that `preprocess_input` and common heads leave in a model.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "math.truediv": lambda x, y: x / y,
    "math.divide": lambda x, y: x / y,
    "math.multiply": lambda x, y: x * y,
    "math.subtract": lambda x, y: x - y,
    "math.add": lambda x, y: x + y,
    "__operators__.add": lambda x, y: x + y,
    "__operators__.getitem": lambda x, slice_spec: x[_index(slice_spec)],
    "nn.bias_add": lambda x, bias, data_format=None: x + np.float32(bias),
    "nn.relu": ops.relu,
    "nn.softmax": ops.softmax,
    "math.sigmoid": ops.sigmoid,
    "cast": lambda x, dtype: x,
    "math.reduce_mean": ops.mean,
}


def load_h5(path: Path) -> tuple[keras.Model, Config]:
    """Returns the model, and how it was compiled."""
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise OSError("it holds weights but no model")
        compiled = json.loads(file.attrs.get("training_config", "{}"))
        if str(file.attrs.get("keras_version", "2")).startswith("3"):
            return keras.saving.load_model(path, compile=False, safe_mode=True), compiled
        with saving_options.keras_option_scope(use_legacy_config=True):
            model = _layer(json_utils.decode(file.attrs["model_config"]))
        weights = legacy_h5_format.safe_get_h5_group(file, "model_weights")
        legacy_h5_format.load_weights_from_hdf5_group(weights, model)
    return model, compiled


def _layer(entry: Config) -> Any:
    kind, config = entry["class_name"], dict(entry["config"])
    if kind in MODELS:
        model = (_sequential if kind == "Sequential" else _functional)(config)
        if not config.get("trainable", True):  # The file lists trainable weights first.
            model.trainable = False
        return model
    if kind in ("TFOpLambda", "SlicingOpLambda") and config["function"] in FUNCTIONS:
        return FUNCTIONS[config["function"]]
    stock = getattr(layers, kind, None)
    if stock is layers.Lambda or not isinstance(stock, type) or "layer" in config:
        raise ValueError(f"It has a layer of the kind {config.get('function', kind)!s:.40}.")
    if isinstance(axis := config.get("axis"), list) and len(axis) == 1:
        config["axis"] = axis[0]
    if config.get("activation") == "hard_sigmoid":
        raise ValueError("It uses hard_sigmoid, which is another function in Keras 3.")
    if "alpha" in config:
        config["negative_slope"] = config["alpha"]
    # Settings that Keras 3 has dropped, such as a depthwise layer's `groups`, changed nothing.
    known = {"name", "trainable", *inspect.signature(stock).parameters} - {"dtype"}
    for_training = ("_initializer", "_regularizer", "_constraint")
    return stock(**{k: v for k, v in config.items() if k in known and not k.endswith(for_training)})


def _input_shape(entry: Config) -> Any:
    """Finds the first layer's, however deeply it is nested."""
    config = entry["config"]
    return config.get("batch_input_shape") or (
        config.get("layers") and _input_shape(config["layers"][0])
    )


def _sequential(config: Config) -> keras.Model:
    shape = _input_shape({"config": config}) or config.get("build_input_shape")
    stack = [_layer(entry) for entry in config["layers"] if entry["class_name"] != "InputLayer"]
    return keras.Sequential(
        [keras.Input(shape[1:]), *stack] if shape else stack, name=config["name"]
    )


def _functional(config: Config) -> keras.Model:
    outputs: dict[str, list[Any]] = {}

    def resolved(value: Any) -> Any:
        """A list that starts with a layer's name stands for one of its outputs."""
        if isinstance(value, dict):
            return {key: resolved(item) for key, item in value.items()}
        if not isinstance(value, (list, tuple)) or not value:
            return value
        if not isinstance(value[0], str):
            return [resolved(item) for item in value]
        calls = outputs[value[0]]
        # A nested model may count its own construction as a call.
        return keras.tree.flatten(calls[min(value[1], len(calls) - 1)])[value[2]]

    for entry in config["layers"]:
        if entry["class_name"] == "InputLayer":
            outputs[entry["name"]] = [keras.Input(_input_shape(entry)[1:])]
            continue
        layer, calls = _layer(entry), outputs.setdefault(entry["name"], [])
        for node in entry["inbound_nodes"]:
            sources = [node] if isinstance(node[0], str) else node
            kwargs = resolved({k: v for k, v in sources[0][3].items() if k not in IGNORED})
            tensors = resolved(sources)
            calls.append(layer(tensors if tensors[1:] else tensors[0], **kwargs))
    ends = (keras.tree.flatten(resolved(config[f"{end}_layers"])) for end in ("input", "output"))
    return keras.Model(*(end if end[1:] else end[0] for end in ends), name=config["name"])


def _index(parts: Any) -> Any:
    if isinstance(parts, dict):
        return slice(parts["start"], parts["stop"], parts["step"])
    return tuple(map(_index, parts)) if isinstance(parts, (list, tuple)) else parts
