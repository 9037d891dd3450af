import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

from keras_googlenet.compression import cutting
from keras_googlenet.compression.edits.striding import stem_pools, stride
from keras_googlenet.compression.samples import Samples
from keras_googlenet.graph.building import build
from keras_googlenet.graph.reading import read
from keras_googlenet.tasks.task import Recovery, Task
from tests.support import noise, randomize


def network(kernel=7, padding="valid", pool_padding="same", branches=True, end=None):
    """Two pooled convolutions, and a module that halves its map."""
    x = image = keras.Input((64, 64, 3))
    x = layers.Rescaling(1 / 128, -1)(x)
    x = layers.Conv2D(8, kernel, 2, padding, activation="relu", name="conv1")(x)
    x = layers.MaxPooling2D(3, 2, pool_padding, name="pool1")(x)
    x = layers.Conv2D(8, 3, padding="same", activation="relu", name="conv2")(x)
    x = layers.MaxPooling2D(3, 2, pool_padding, name="pool2")(x)
    if branches:
        wide = layers.Conv2D(8, 3, 2, "same", activation="relu")(layers.Conv2D(4, 1)(x))
        x = layers.Concatenate(name="module")([wide, layers.MaxPooling2D(3, 2, "same")(x)])
    x = layers.MaxPooling2D(3, 2, "same")(layers.Conv2D(8, 3, padding="same")(x))
    model = keras.Model(image, layers.Dense(3)((end or layers.GlobalAveragePooling2D)()(x)))
    randomize(model)
    return read(model)


@settings(max_examples=8)
@given(st.integers(32, 99), st.integers(32, 99), st.sampled_from(["valid", "same"]))
def test_later_maps_keep_their_sizes_at_any_input(height, width, padding):
    graph = network(padding=padding).resized((height, width))
    strided = stride(graph, stem_pools(graph))
    assert strided.shapes["conv1"] == graph.shapes["pool1"]
    assert strided.shapes["conv2"] == graph.shapes["pool2"]
    assert strided.shapes["module"] == graph.shapes["module"]


def test_a_stride_gives_every_other_position():
    graph, photos = network(), noise(2, 64)
    every, some = (
        build(g.until("conv1"))(photos) for g in (graph, stride(graph, stem_pools(graph)))
    )
    np.testing.assert_allclose(some, every[:, ::2, ::2], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "pools"),
    [
        ({}, ["pool1", "pool2"]),
        ({"kernel": 3}, ["pool2"]),
        ({"pool_padding": "valid"}, []),
        ({"branches": False}, []),
        ({"end": layers.Flatten}, []),
    ],
)
def test_only_pools_that_a_stride_can_replace_go(options, pools):
    assert [pool.name for pool in stem_pools(network(**options))] == pools


def test_a_deep_cut_strides_the_stem_and_fits_it_again(data, monkeypatch):
    monkeypatch.setattr(cutting, "STEPS", 100)
    graph, samples = network(), Samples(data)
    cutter = cutting.Cutter(graph, samples, 0, graph.macs)
    assert cutter.source(0.3 * graph.macs) is graph
    fitted, photos = cutter.source(0.2 * graph.macs), samples.photos(graph.size)
    wanted, plain, closer = (
        np.asarray(build(g)(photos)) for g in (graph, stride(graph, stem_pools(graph)), fitted)
    )
    assert np.square(closer - wanted).mean() < 0.7 * np.square(plain - wanted).mean()
    small, steps = cutter.cut(graph.size, 0.2 * graph.macs)
    assert "pool1" not in small.by_name and "stem strided" in steps


def test_a_small_input_alone_or_a_frozen_stem_keeps_the_pools(data, monkeypatch):
    graph = network().resized((224, 224))
    full = graph.resized((64, 64)).macs
    assert cutting.Cutter(graph, Samples(data), 0, full).source(full) is graph
    monkeypatch.setattr(Task, "recovery", Recovery(frozen=("conv",)))
    assert cutting.Cutter(graph, Samples(data), 0, graph.macs).source(1) is graph
