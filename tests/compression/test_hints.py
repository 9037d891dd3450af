import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.recovery.hints import GRID, FeatureHints, view_with_hints
from keras_googlenet.compression.samples import Samples
from keras_googlenet.graph.endings import split_ending
from keras_googlenet.graph.reading import read
from keras_googlenet.images.augmentation import Augmentation, Unshifted


@given(
    st.sampled_from([Augmentation(), Augmentation(area=(0.3, 0.9)), Unshifted()]),
    st.tuples(st.integers(200, 500), st.integers(200, 500)),
    st.sampled_from([(64, 64), (112, 160)]),
    st.integers(0, 2**32),
)
def test_hints_move_with_the_view(views, photo_size, size, seed):
    """Each cell's hint is its own colour, so the moved hints are the view's colours."""
    colours = np.random.default_rng(0).integers(256, size=(*GRID, 3), dtype=np.uint8)
    colours = np.asarray(Image.fromarray(colours[:3, :3]).resize(GRID, Image.Resampling.BILINEAR))
    photo = Image.fromarray(colours).resize(photo_size, Image.Resampling.NEAREST)
    pixels, moved = view_with_hints(
        photo, colours.astype(np.float16), size, views, np.random.default_rng(seed)
    )
    assert (pixels == views.apply(photo, size, np.random.default_rng(seed))).all()
    shown = np.asarray(Image.fromarray(pixels).resize(GRID, Image.Resampling.BOX))
    assert np.abs(shown - moved.astype(float)).mean() < 8


@pytest.fixture(scope="module")
def graph(plain):
    return split_ending(folding.simplify(read(plain)))[0]


def test_an_uncut_student_starts_with_its_hints_right(graph, data):
    photos = data.labelled("train")
    hints = FeatureHints(graph, Samples(data), photos)
    learner, loss = hints.learner(graph, lambda *_: 0.0)
    pixels, wanted = (
        data.pixels(photos, graph.size),
        hints.row(graph, data.marks(photos), hints.maps),
    )
    unaligned = np.mean(loss(wanted, learner(pixels)))
    hints.align(graph, learner)
    assert np.mean(loss(wanted, learner(pixels))) < 0.2 * unaligned
    assert hints.maps.astype(float).var() == pytest.approx(1, abs=0.1)


def test_a_second_export_does_not_compute_them_again(graph, data, tmp_path, monkeypatch):
    first, second = (
        FeatureHints(graph, Samples(data, tmp_path), data.labelled("train")) for _ in range(2)
    )
    monkeypatch.setattr(second, "_compute", None)
    assert (first.maps == second.maps).all()


def test_the_last_map_may_be_any_operation_and_of_any_size(data):
    image = keras.Input((64, 64, 3))
    features = keras.ops.tanh(keras.layers.Conv2D(2, 1)(keras.layers.Rescaling(1 / 255)(image)))
    logits = keras.layers.Dense(len(data.labels))(keras.layers.GlobalAveragePooling2D()(features))
    graph, photos = read(keras.Model(image, logits)), data.labelled("train")
    hints = FeatureHints(graph, Samples(data), photos)
    learner, _ = hints.learner(graph, None)
    hints.align(graph, learner)
    wanted = hints.row(graph, data.marks(photos), hints.maps)
    assert np.isfinite(wanted).all() and learner.output_shape[1:] == wanted.shape[1:]
