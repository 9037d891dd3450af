"""What the trained model sees in each part of a photo, for a student to learn beside the label.

A label is one number a photo, which a student soon has by heart. The trained model's last feature
map is thousands. It is computed once, and moves with each view as a box would.
"""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_googlenet.compression.recovery.imitation import remembered
from keras_googlenet.compression.samples import Samples
from keras_googlenet.core.progress import track
from keras_googlenet.core.spec import WHOLE, Size
from keras_googlenet.data.photos import Photo
from keras_googlenet.graph.building import build
from keras_googlenet.graph.graph import Graph
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.training.hardware import compute_policy

GRID, CHANNELS = (7, 7), 128
WEIGHT = 4
BATCH, FITTED_PHOTOS = 16, 256
RIDGE = 0.01
GUESS = "guessed_hints"

type Loss = Callable[[Any, Any], Any]


class FeatureHints:
    """The trained graph's last feature map for each photo, in its main directions."""

    def __init__(self, graph: Graph, samples: Samples, photos: Sequence[Photo]) -> None:
        self._graph, self._kept, self._photos = graph, samples.kept, photos
        self._layer, data = graph.feature_maps[-1], samples.data
        self._channels = min(CHANNELS, graph.shapes[self._layer][-1])
        self._whole = dataclasses.replace(data, spec=data.spec.replace(framing=WHOLE))
        # The photos may be in order of class.
        self._order = np.random.default_rng(0).permutation(len(photos))

    @functools.cached_property
    def maps(self) -> np.ndarray:
        """(photos, *GRID, channels), with a variance of about 1."""
        return remembered(self._kept and self._kept / "hints.npz", lambda: [self._compute()])[0]

    def learner(self, student: Graph, loss: Loss) -> tuple[keras.Model, Loss]:
        """Returns a model that follows its logits with a guess at the hints, and its loss."""
        model = build(student.until(self._layer, student.output.name), compute_policy())
        logits = model.output[student.output.name]
        guess = keras.layers.Dense(self._channels, name=GUESS)(model.output[self._layer])
        row = keras.layers.Concatenate()([logits, keras.layers.Flatten()(guess)])
        count = logits.shape[-1]

        def both(wanted: Any, given: Any) -> Any:
            errors = tf.reduce_mean(tf.square(wanted - given)[:, count:], 1)
            return loss(wanted[:, :count], given[:, :count]) + WEIGHT * errors

        return keras.Model(model.input, row), both

    def row(self, student: Graph, answers: np.ndarray, maps: np.ndarray) -> np.ndarray:
        """Returns what such a model should give for a batch."""
        cells = _resized(maps, student.shapes[self._layer][:2])
        return np.hstack([answers, cells.reshape(len(cells), -1)], dtype=np.float32)

    def align(self, student: Graph, learner: keras.Model) -> None:
        """Starts the guess at its least-squares fit, so that its errors are the student's own."""
        fitted = self._order[:FITTED_PHOTOS]
        grid = np.minimum(student.shapes[self._layer][:2], GRID).tolist()
        wanted = _resized(self.maps[fitted], grid).reshape(-1, self._channels)
        rows = np.array([*self._features(student, fitted, grid)]).reshape(len(wanted), -1)
        centre, ridge = rows.mean(0), RIDGE * len(rows) * np.square(rows).mean() + 1e-12
        rows = rows - centre
        kernel = np.linalg.solve(rows.T @ rows + ridge * np.eye(len(centre)), rows.T @ wanted)
        learner.get_layer(GUESS).set_weights([kernel, wanted.mean(0) - centre @ kernel])

    def _compute(self) -> np.ndarray:
        total = len(self._order)
        cells = track(self._features(self._graph, self._order, GRID), "Preparing to teach", total)
        first = np.array([*itertools.islice(cells, FITTED_PHOTOS)])
        rows = first.reshape(-1, first.shape[-1])
        centre = rows.mean(0)
        variances, axes = np.linalg.eigh(np.cov(rows.T).reshape(len(centre), -1))
        # Half whitened: the strongest directions count for more, but not for everything.
        spreads = np.sqrt(variances[-self._channels :].clip(1e-6 * variances[-1] + 1e-30))
        projection = np.float32(axes[:, -self._channels :] / np.sqrt(spreads * spreads.mean()))
        maps = np.empty((total, *GRID, self._channels), np.float16)
        for index, each in zip(self._order, itertools.chain(first, cells), strict=True):
            maps[index] = ((each - centre) @ projection).clip(-100, 100)
        return maps

    def _features(
        self, graph: Graph, indices: np.ndarray, grid: Sequence[int]
    ) -> Iterator[np.ndarray]:
        model = build(graph.until(self._layer), compute_policy())
        for pixels, _ in self._whole.framed([self._photos[i] for i in indices], graph.size, BATCH):
            yield from _resized(model.predict_on_batch(pixels).astype(np.float32), grid)


def view_with_hints(
    image: Image.Image,
    hints: np.ndarray,
    size: Size,
    augmentation: Augmentation,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns one random view of a photo, and the hints for the cells of that view."""
    places = augmentation.trace(image.size, size, copy.deepcopy(random))
    # Four samples a cell blend its neighbours.
    rows, columns = (
        (np.arange(2 * n) * 2 + 1) * side // (4 * n) for n, side in zip(GRID, size, strict=True)
    )
    cells = (places[np.ix_(rows, columns)] * GRID).astype(int)
    samples = hints.astype(np.float32)[cells[..., 0], cells[..., 1]]
    moved = samples.reshape(GRID[0], 2, GRID[1], 2, -1).mean((1, 3))
    return augmentation.apply(image, size, random), moved.astype(hints.dtype)


def _resized(maps: np.ndarray, grid: Sequence[int]) -> np.ndarray:
    return np.asarray(tf.image.resize(maps, grid, "area"))
