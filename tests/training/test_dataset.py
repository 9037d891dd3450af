import collections
import itertools
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.images import decoding, framing
from keras_googlenet.images.augmentation import PAPER
from tests.support import COLOURS, draw, spec, write_classes


def arrays(batches, count=None):
    return [
        np.concatenate(part)
        for part in zip(*itertools.islice(batches.as_numpy_iterator(), count), strict=True)
    ]


def test_validation_sees_what_predict_sees(data):
    pixels, labels = arrays(data.validation)
    photos = data.splits["validation"]
    assert np.array_equal(pixels, [framing.load_pixels(photo.name, spec(64)) for photo in photos])
    assert [data.labels[label] for label in labels] == [photo.labels[0] for photo in photos]


def test_each_epoch_shows_every_photo_in_new_views(data):
    (first, labels), (second, _) = arrays(data.train), arrays(data.train)
    assert np.bincount(labels).tolist() == [32, 32, 32]
    assert len(data.train) == 6
    assert not np.array_equal(first, second)
    # Blue, green and red discs: the strongest channel gives the label.
    assert (2 - first[:, 24:40, 24:40].mean((1, 2)).argmax(1) == labels).mean() > 0.9


def test_a_stream_can_be_resumed_and_sharded(data):
    def stream(count, **options):
        return arrays(
            data.random_views(
                data.splits["train"],
                [data.targets(data.splits["train"])],
                (64, 64),
                20,
                PAPER,
                1,
                **options,
            ),
            count,
        )[0]

    whole = stream(8)
    assert np.array_equal(stream(3, first_batch=5), whole[100:])
    assert np.array_equal(stream(8, shard=(1, 2)), whole[1::2])


def test_a_large_photo_is_decoded_once_for_all_epochs(tmp_path, monkeypatch):
    for seed, name in enumerate(["a/1", "a/2", "b/1", "b/2"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        draw("red", seed, (1200, 900)).save(tmp_path / f"{name}.jpg")
    data, decoded, decode = kg.load_dataset(tmp_path, 64), [], decoding.decode
    monkeypatch.setattr(
        decoding, "decode", lambda source, side: decoded.append(source) or decode(source, side)
    )
    epochs = [(arrays(data.train), arrays(data.validation)) for _ in range(3)]
    assert len(decoded) == 4
    assert np.array_equal(epochs[0][1][0], epochs[2][1][0])


def test_rare_classes_are_lifted(tmp_path):
    write_classes(tmp_path, 80, {"common": "red"})
    weights = kg.load_dataset(write_classes(tmp_path, 5, {"rare": "blue"})).class_weights
    assert weights[1] / weights[0] == pytest.approx(4)
    assert (64 * weights[0] + 4 * weights[1]) / 68 == pytest.approx(1)


def test_the_papers_crops_have_its_distribution():
    random = np.random.default_rng(0)
    left, top, right, bottom = np.transpose([PAPER.draw_box(300, 300, random) for _ in range(4000)])
    area, aspect = (right - left) * (bottom - top) / 300**2, (right - left) / (bottom - top)
    assert np.quantile(area, [0, 0.25, 0.5, 0.75, 1]) == pytest.approx(
        [0.08, 0.31, 0.54, 0.77, 1], abs=0.02
    )
    assert np.quantile(aspect, [0, 0.5, 1]) == pytest.approx([3 / 4, 1, 4 / 3], abs=0.01)


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(0, 99))
def test_a_crop_is_inside_any_photo_and_never_stretched_too_far(width, height, seed):
    left, top, right, bottom = PAPER.draw_box(width, height, np.random.default_rng(seed))
    assert 0 <= left < right <= width and 0 <= top < bottom <= height
    assert 3 / 4 - 1e-6 <= (right - left) / (bottom - top) <= 4 / 3 + 1e-6


def test_the_papers_views_vary_in_light_and_interpolation(monkeypatch):
    methods, resize = collections.Counter(), Image.Image.resize
    monkeypatch.setattr(
        Image.Image,
        "resize",
        lambda image, size, method, box: (
            methods.update([method]) or resize(image, size, method, box)
        ),
    )
    random, grey = np.random.default_rng(0), Image.new("RGB", (32, 32), (100, 100, 100))
    levels = [PAPER.apply(grey, (8, 8), random).mean() for _ in range(800)]
    assert np.quantile(levels, [0, 0.5, 1]) == pytest.approx([60, 100, 140], abs=4)
    assert len(methods) == 4 and min(methods.values()) > 160


def test_a_local_tfds_set_keeps_its_splits_and_names(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    def refuse(*_):
        raise AssertionError("A local set must make no connection")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    names = ["red", "blue", "green"]

    def examples(first, count, hidden=False):
        return [
            (
                i,
                {
                    "photo": np.asarray(draw(COLOURS[names[i % 3]], i)),
                    "kind": -1 if hidden else i % 3,
                },
            )
            for i in range(first, first + count)
        ]

    features = tfds.features.FeaturesDict(
        {"photo": tfds.features.Image(), "kind": tfds.features.ClassLabel(names=names)}
    )
    splits = {
        "train": examples(0, 12),
        "validation": examples(20, 6),
        "test": examples(30, 3, hidden=True),
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        "discs", "1.0.0", features, splits, data_dir=tmp_path
    )
    data = kg.load_dataset("tfds:discs", 64, data_dir=tmp_path)
    assert data.labels == tuple(names)
    assert [len(photos) for photos in data.splits.values()] == [12, 6, 0]
    pixels, labels = arrays(data.validation)
    assert [tuple(centre) for centre in pixels[:, 32, 32]] == [
        COLOURS[names[label]] for label in labels
    ]
    with pytest.raises(kg.UsageError, match="--data-dir"):
        kg.load_dataset("tfds:no_such_set", data_dir=tmp_path)
