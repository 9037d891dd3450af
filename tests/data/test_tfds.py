import socket

import numpy as np
import pytest

from keras_googlenet import check_data
from keras_googlenet.images.decoding import decode
from tests.support import COLOURS, draw


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_a_local_set_is_read_in_either_format(file_format, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    def refuse(*_):
        raise AssertionError("A local set must make no connection")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    names = list(COLOURS)
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=names)}
    )
    examples = [
        (i, {"image": np.asarray(draw(COLOURS[names[i % 3]], i)), "label": i % 3})
        for i in range(15)
    ]
    tfds.dataset_builders.store_as_tfds_dataset(
        "discs", "1.0.0", features, {"train": examples}, data_dir=tmp_path, file_format=file_format
    )
    inspection = check_data("tfds:discs", tmp_path)
    assert [len(photos) for photos in inspection.splits.values()] == [12, 3, 0]
    assert inspection.summary(relative=True)["origin"] == "tfds:discs"
    for photo in inspection.splits["train"]:
        assert decode(photo.source).getpixel((48, 40)) == COLOURS[photo.labels[0]]
