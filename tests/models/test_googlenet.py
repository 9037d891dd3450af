import keras
import numpy as np
import pytest

import keras_googlenet as kg
from tests.support import noise

TABLE_1 = {
    "conv1": ((112, 112, 64), 2_712, 34_019_328),
    "conv2": ((56, 56, 192), 114_688, 359_661_568),
    "inception_3a": ((28, 28, 256), 163_328, 128_049_152),
    "inception_3b": ((28, 28, 480), 388_096, 304_267_264),
    "inception_4a": ((14, 14, 512), 375_552, 73_608_192),
    "inception_4b": ((14, 14, 512), 448_512, 87_908_352),
    "inception_4c": ((14, 14, 512), 509_440, 99_850_240),
    "inception_4d": ((14, 14, 528), 604_672, 118_515_712),
    "inception_4e": ((14, 14, 832), 867_328, 169_996_288),
    "inception_5a": ((7, 7, 832), 1_042_432, 51_079_168),
    "inception_5b": ((7, 7, 1024), 1_442_816, 70_697_984),
    "main": ((1000,), 1_024_000, 1_024_000),
    "pool1": ((56, 56, 64), 0, 0),
    "pool2": ((28, 28, 192), 0, 0),
    "pool3": ((14, 14, 480), 0, 0),
    "pool4": ((7, 7, 832), 0, 0),
    "pool5": ((1024,), 0, 0),
}


@pytest.fixture(scope="module")
def paper():
    return kg.GoogLeNet(weights=None, auxiliary=True)


@pytest.mark.parametrize("row", TABLE_1)
def test_table_1(paper, row):
    layers = {
        layer.name: layer for layer in kg.count_cost(paper).layers if layer.name.startswith(row)
    }
    totals = [
        sum(getattr(layer, name) for layer in layers.values()) for name in ("weights", "macs")
    ]
    assert (layers[row].shape, *totals) == TABLE_1[row]


def test_totals(paper):
    cost = kg.count_cost(paper)
    assert (cost.weights, cost.macs, paper.count_params()) == (6_983_576, 1_498_677_248, 13_371_584)
    plain = kg.GoogLeNet(weights=None, stem="plain")
    cost = kg.count_cost(plain)
    assert (cost.weights, cost.macs, plain.count_params()) == (6_990_272, 1_582_671_872, 6_998_552)


def test_auxiliary_heads_are_the_papers(paper):
    for head, module, parameters in (
        ("aux1", "inception_4a", 3_188_840),
        ("aux2", "inception_4d", 3_190_888),
    ):
        pool = paper.get_layer(f"{head}_pool")
        assert pool.input is paper.get_layer(module).output
        assert (pool.pool_size, pool.strides, paper.get_layer(f"{head}_dropout").rate) == (
            (5, 5),
            (3, 3),
            0.7,
        )
        assert (
            sum(layer.count_params() for layer in paper.layers if layer.name.startswith(head))
            == parameters
        )


@pytest.mark.parametrize(("shape", "normalization"), [((64, 64, 3), None), ((97, 331, 3), "batch")])
def test_any_size_from_64(shape, normalization):
    model = kg.GoogLeNet(
        weights=None,
        input_shape=shape,
        classes=4,
        auxiliary=True,
        width=0.1,
        normalization=normalization,
    )
    outputs = model(np.zeros((1, *shape)))
    assert {name: float(np.sum(p)) for name, p in outputs.items()} == pytest.approx(
        {"main": 1, "aux1": 1, "aux2": 1}
    )


@pytest.mark.parametrize(
    ("pooling", "shape"), [(None, (1, 3, 3, 256)), ("avg", (1, 256)), ("max", (1, 256))]
)
def test_without_the_top(pooling, shape):
    model = kg.GoogLeNet(False, None, input_shape=(None, None, 3), pooling=pooling, width=0.25)
    assert model(noise(1, 96)).shape == shape


def test_a_nested_model_is_counted_at_its_real_size():
    base = kg.GoogLeNet(False, None, input_shape=(None, None, 3), pooling="avg")
    model = keras.Sequential([keras.Input((224, 224, 3)), base, keras.layers.Dense(1000)])
    assert kg.count_cost(model).macs == 1_498_677_248


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stem": "thin"}, "`stem`.*'thin'"),
        ({"input_shape": (32, 32, 3)}, "64 or more"),
        ({"classes": 1}, "`classes`"),
        ({"auxiliary": True, "include_top": False}, "include_top"),
        ({"weights": "imagenet", "width": 0.5}, "weights=None"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(kg.UsageError, match=message):
        kg.GoogLeNet(**{"weights": None} | options)
