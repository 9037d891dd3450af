"""R-CNN's box regression: a ridge regression on the last feature map, added to the classifier."""

import keras
import numpy as np
from keras import KerasTensor, layers
from sklearn.linear_model import RidgeCV

from keras_googlenet.bundle.rcnn.sampling import Sampler
from keras_googlenet.compression.edits.folding import simplify
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.graph.building import build
from keras_googlenet.graph.endings import ANSWER
from keras_googlenet.graph.reading import graft, read
from keras_googlenet.tasks.classification.confidence import dense, taps

FITTED_REGIONS = 3000
OFFSETS = ("offset x", "offset y", "offset width", "offset height")
# As multiples of a region's mean squared features.
PENALTIES = np.geomspace(0.03, 30, 7)


def with_regression(
    model: keras.Model, spec: ModelSpec, sampler: Sampler, quantization: str, photos: np.ndarray
) -> bytes:
    """Converts an exported region classifier again, with offsets after its probabilities."""
    graph = simplify(read(model))
    # What enters the last stage still knows where things are.
    tap = taps(graph)[0]
    pixels, wanted = map(np.stack, zip(*sampler.near_objects(FITTED_REGIONS), strict=True))
    features = build(graph.until(tap)).predict(pixels, verbose=0).reshape(len(pixels), -1)
    ridge = RidgeCV(PENALTIES * features.var(0).sum()).fit(features, wanted)

    def answer(logits: KerasTensor, maps: KerasTensor) -> KerasTensor:
        moves = dense(layers.Flatten()(maps), ridge.coef_.T, ridge.intercept_)
        return layers.Concatenate()([layers.Softmax()(logits), moves])

    content = convert(graft(graph, ANSWER, answer, graph.output.name, tap), quantization, photos)
    return add_metadata(content, spec.replace(labels=(*spec.labels, *OFFSETS), thresholds=()))
