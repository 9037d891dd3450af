"""Draws a class activation map over the part of a photo that the model saw."""

import numpy as np
from PIL import Image, ImageOps

from keras_googlenet.images import decoding, framing
from keras_googlenet.inference.prediction import Predictor

SIDE = 448


def explain(model: Predictor, image: decoding.Source, label: str | None = None) -> Image.Image:
    """Returns the model's view of a photo, bright where it speaks for a class and dim elsewhere.

    Args:
        model: A `.tflite` that ends in a global average and one dense layer, or any Keras model.
        image: The photo.
        label: The default is the likeliest class.
    """
    model.spec.require_labels_only("--explain")
    index = model.labels.index(label or model.predict(image, 1)[0].label)
    heat = np.maximum(model.activation_map(framing.load_pixels(image, model.spec), index), 0)
    zoom = SIDE / max(model.size)
    size = round(model.size[0] * zoom), round(model.size[1] * zoom)
    photo = Image.fromarray(framing.load_pixels(image, model.spec.replace(size=size)))
    levels = Image.fromarray((255 * heat / (heat.max() or 1)).astype(np.uint8))
    levels = levels.resize(photo.size, Image.Resampling.BICUBIC)
    return Image.blend(photo, ImageOps.colorize(levels, "#000030", "#ffff60", "#e02000"), 0.55)
