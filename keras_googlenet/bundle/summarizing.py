"""Counts what a MODEL argument costs."""

import re
from pathlib import Path

from keras_googlenet.bundle.locating import KERAS_ENDINGS, locate_model, locate_tflite
from keras_googlenet.core.cost import Cost
from keras_googlenet.core.files import PathLike
from keras_googlenet.inference.flatbuffer import read_contents


def summarize(model: PathLike) -> Cost:
    """Counts a model on disk, or a named network as its paper has it."""
    named = isinstance(model, str) and re.fullmatch(r"[\w+-]+", model) and not Path(model).exists()
    if not named and locate_model(model).suffix.lower() not in KERAS_ENDINGS:
        return read_contents(locate_tflite(model).read_bytes()).cost
    from keras_googlenet.graph.reading import count_cost
    from keras_googlenet.models import catalog, storage

    if named:
        return count_cost(catalog.find_network(str(model)).build(weights=None))
    return count_cost(storage.load_model(locate_model(model)))
