"""Settles what a Keras model takes and gives, and feeds it RGB photos of 0-255."""

import math
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.pixels import RAW, name_range, scaling
from keras_googlenet.core.spec import BOXES_LAYER, Hints, ModelSpec, Size, choose_task, settle
from keras_googlenet.graph.endings import split_ending
from keras_googlenet.graph.graph import INPUT
from keras_googlenet.graph.reading import read
from keras_googlenet.images.probes import draw_pictures
from keras_googlenet.inference.outputs import observed_ending
from keras_googlenet.models.auxiliary import MAIN, main_output
from keras_googlenet.models.storage import carried_spec

# What each number of channels is made of. The luma is that of Keras's loader and of Pillow.
CHANNELS = {1: np.array([[0.299], [0.587], [0.114]]), 3: np.eye(3), 4: np.eye(3, 4)}


def describe(
    model: keras.Model,
    hints: Hints,
    name: object = "The model",
    side: int | None = None,
    default: ModelSpec | None = None,
) -> ModelSpec:
    """Returns a Keras model's spec.

    Args:
        model: The model, as the user has it.
        hints: What they say about it.
        name: The model, for messages.
        side: The input's side, if the model leaves it open.
        default: What holds if the model carries no spec.

    Raises:
        UsageError: If it is not an image classifier, or its labels are missing.
    """
    spec = carried_spec(model) or default or ModelSpec(())
    open_size = (side, side) if side else spec.size
    size, _, _ = _layout(model, open_size, name)
    pixel_range = name_range(hints.pixel_range or spec.pixel_range)
    adapted = on_photos(model, spec.replace(size=size, pixel_range=pixel_range))
    if adapted.layers[-1].name == BOXES_LAYER:
        return settle(name, size, adapted.output_shape[-1] - 4, BOXES_LAYER, spec, hints)
    *grid, units = adapted.output_shape[1:]
    if any(side != 1 for side in grid) or not units:
        raise UsageError(
            f"{name} is not an image classifier: it gives {adapted.output_shape}, and not one "
            "number a class."
        )
    ending = split_ending(read(adapted))[1]
    if ending is None:
        ending = observed_ending(np.asarray(adapted(draw_pictures(8, size), training=False)))
    if ending == "linear" and "binary" in _loss_name(model).lower():
        spec = spec.replace(task=choose_task(several_labels=True))
    return settle(name, size, units, ending, spec, hints)


def on_photos(model: keras.Model, spec: ModelSpec) -> keras.Model:
    """Returns a model that makes RGB photos into what this one takes, and then calls it."""
    _, channels, shape = _layout(model, spec.size, "The model")
    if getattr(model, "inputs", None) and spec.pixel_range == RAW:
        given = model.inputs[0]
        if given.shape == (None, *spec.size, 3) and given.dtype == "float32":
            return keras.Model(given, main_output(model))
    x = image = keras.Input((*spec.size, 3), name=INPUT)
    matrix, offset = scaling(spec.pixel_range)
    opaque = (255 * matrix + offset).max() * (np.arange(channels) == 3)
    matrix, offset = matrix @ CHANNELS[channels], offset @ CHANNELS[channels] + opaque
    if channels == 3 and matrix[0, 0]:
        x = layers.Rescaling(matrix.diagonal().tolist(), offset.tolist(), dtype="float32")(x)
    else:
        mix = layers.Conv2D(channels, 1, dtype="float32", name="channels")
        x = mix(x)
        mix.set_weights([matrix[None, None], offset])
    if shape == (channels, *spec.size) != x.shape[1:]:
        x = layers.Permute((3, 1, 2), dtype="float32")(x)
    elif shape != x.shape[1:]:
        x = layers.Reshape(shape, dtype="float32")(x)
    outputs = model(keras.tree.map_structure(lambda _: x, getattr(model, "_inputs_struct", x)))
    if isinstance(outputs, dict) and MAIN in outputs:
        outputs = outputs[MAIN]
    return keras.Model(image, main_output(keras.Model(image, outputs)))


def _layout(model: keras.Model, open_size: Size, name: object) -> tuple[Size, int, tuple[int, ...]]:
    """Returns the picture's size and channels that a model's input means, and its whole shape."""
    shapes = [tensor.shape for tensor in getattr(model, "inputs", None) or ()]
    # A subclassed model has no inputs, but remembers what it was first called on.
    shapes = shapes or list((model._build_shapes_dict or {}).values())
    shape: tuple[Any, ...] = tuple(shapes[0][1:]) if len(shapes) == 1 else ()
    match shape:
        case (height, width, channels) if channels in CHANNELS:
            size = height or open_size[0], width or open_size[1]
            return size, channels, (*size, channels)
        case (channels, height, width) if channels in CHANNELS:
            size = height or open_size[0], width or open_size[1]
            return size, channels, (channels, *size)
        case (int(), int()):
            return (shape[0], shape[1]), 1, shape
        case (int(count),):
            for channels in (1, 3):
                if (side := math.isqrt(count // channels)) ** 2 * channels == count:
                    return (side, side), channels, shape
    raise UsageError(
        f"{name} must be built, with one image input of 1, 3 or 4 channels. Its inputs are "
        f"{[tuple(shape[1:]) for shape in shapes]}."
    )


def _loss_name(model: keras.Model) -> str:
    """Only the loss says whether logits are for a softmax or for one sigmoid each."""
    return str(vars(model).get("_stored_loss") or getattr(model, "loss", ""))
