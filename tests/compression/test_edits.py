import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import keras_googlenet as kg
from keras_googlenet.compression.edits import folding, lrn, pruning, sensitivity
from keras_googlenet.compression.edits.planning import Plan, Planner
from keras_googlenet.compression.quantization import equalization, tfmot_jobs
from keras_googlenet.compression.quantization.equalization import equalize
from keras_googlenet.compression.recovery import refitting
from keras_googlenet.compression.recovery.refitting import refit
from keras_googlenet.conversion.checks import count_partitions
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.graph.building import build
from keras_googlenet.graph.channels import Reader, has_only_fast_layers, readers
from keras_googlenet.graph.reading import read
from tests.support import SINGLE, ended, noise, randomize, tiny_network

PIXELS = noise(8, 17)


@st.composite
def networks(draw):
    """Small branching networks that vary in bias, batch norm, activation, stride and padding."""

    def conv(x, **options):
        x = layers.Conv2D(
            draw(st.integers(2, 6)),
            draw(st.integers(1, 3)),
            use_bias=draw(st.booleans()),
            **options,
        )(x)
        if draw(st.booleans()):
            x = layers.BatchNormalization(scale=draw(st.booleans()), center=draw(st.booleans()))(x)
        return draw(st.sampled_from([layers.ReLU, layers.Identity, lambda: layers.Dropout(0.5)]))()(
            x
        )

    image = keras.Input((17, 17, 3))
    x = conv(
        layers.Rescaling(1 / 128, -1)(image),
        strides=draw(st.integers(1, 2)),
        padding=draw(st.sampled_from(["same", "valid"])),
    )
    branches = [conv(x, padding="same") for _ in range(draw(st.integers(1, 2)))]
    x = layers.Concatenate()([*branches, layers.MaxPooling2D(3, 1, "same")(x)])
    x = layers.GlobalAveragePooling2D()(conv(x, padding="same"))
    return randomize(keras.Model(image, layers.Dense(3, "softmax")(x)), draw(st.integers(0, 9)))


def answers(graph, pixels=PIXELS):
    return build(ended(graph))(pixels).numpy()


@settings(max_examples=12)
@given(networks())
def test_folding_and_equalizing_change_no_output(model):
    graph = folding.simplify(read(model))
    assert not any(
        node.kind in (layers.BatchNormalization, layers.Dropout, layers.ReLU)
        for node in graph.nodes
    )
    for rewritten in (graph, equalize(graph, PIXELS)):
        np.testing.assert_allclose(answers(rewritten), model(PIXELS), atol=1e-5)


@settings(max_examples=8)
@given(networks())
def test_a_full_rank_split_and_a_refit_change_no_output(model):
    graph = folding.simplify(read(model))
    planner = Planner(graph, sensitivity.uninformed(graph))
    split = planner.apply(Plan({}, dict.fromkeys(planner.factors, 99), 0, 0))
    assert len(split.nodes) == len(graph.nodes) + len(planner.factors)
    for rewritten in (split, equalize(split, PIXELS), refit(split, graph, PIXELS, {})):
        np.testing.assert_allclose(answers(rewritten), model(PIXELS), atol=2e-3)


@pytest.mark.parametrize("normalization", ["batch", "lrn"])
def test_stripping_leaves_the_main_output(normalization):
    model = randomize(tiny_network(normalization=normalization))
    graph = folding.simplify(read(model))
    assert not [
        node.name
        for node in graph.nodes
        if node.name.startswith("aux") or node.name.endswith("_bn")
    ]
    np.testing.assert_allclose(answers(graph, noise(2)), model(noise(2))["main"], atol=1e-5)


def test_a_users_nested_model_with_its_own_ops_is_read():
    base = keras.Sequential([layers.Rescaling(1 / 255), layers.Conv2D(4, 3, activation="relu")])
    image = keras.Input((17, 17, 3))
    x = base(layers.RandomFlip()(image), training=False)
    x = keras.ops.mean(x * 2 + layers.Conv2D(4, 1)(x), axis=(1, 2))
    model = randomize(keras.Model(image, layers.Dense(3)(x)))
    graph = folding.simplify(read(model))
    assert readers(graph) == {}
    np.testing.assert_allclose(
        answers(graph), keras.ops.softmax(model(PIXELS, training=False)), atol=1e-5
    )


def test_depthwise_layers_are_rescaled_and_pruned_with_their_source():
    image = keras.Input((17, 17, 3))
    x = layers.Conv2D(8, 1, activation="relu", name="skip")(layers.Rescaling(1 / 128, -1)(image))
    wide = layers.Conv2D(32, 1, activation="relu", name="wide")(x)
    wide = layers.DepthwiseConv2D(3, padding="same", activation="relu", name="each")(wide)
    x = layers.GlobalAveragePooling2D()(layers.Add()([x, layers.Conv2D(8, 1, name="thin")(wide)]))
    graph = folding.simplify(read(randomize(keras.Model(image, layers.Dense(3)(x)))))
    assert set(readers(graph)) == {"wide", "each"}
    np.testing.assert_allclose(answers(equalize(graph, PIXELS)), answers(graph), atol=1e-5)

    kept, thin = np.arange(0, 32, 2), graph["thin"]
    graph = graph.update(
        thin.with_weights(thin.kernel * (np.arange(32) % 2 == 0)[:, None], thin.bias)
    )
    statistics = sensitivity.measure(graph, SINGLE, PIXELS)
    pruned = pruning.prune(graph, {"wide": kept}, statistics)
    assert pruned.shapes["each"] == (17, 17, 16)
    np.testing.assert_allclose(answers(pruned), answers(graph), atol=1e-5)
    planner = Planner(graph, statistics)
    assert planner.apply(planner.plan(0.7 * graph.macs)).macs <= 0.7 * graph.macs


def test_shapes_need_no_model_and_a_graph_may_have_several_outputs(monkeypatch):
    graph = folding.simplify(read(tiny_network()))
    with monkeypatch.context() as patch:
        patch.setattr(keras.Layer, "add_weight", None)
        shapes = graph.resized((96, 128)).shapes
    outputs = build(graph.resized((96, 128)).until("pool1", "main"))(np.zeros((1, 96, 128, 3)))
    assert {name: x.shape[1:] for name, x in outputs.items()} == {
        "pool1": (24, 32, 16),
        "main": (3,),
    }
    assert (shapes["pool1"], shapes["main"]) == ((24, 32, 16), (3,))


def test_copied_channels_are_pruned_through_a_concatenation_without_loss():
    graph = folding.simplify(read(randomize(tiny_network(normalization=None))))
    assert readers(graph)["inception_3a_3x3"] == [Reader("main", 16)]
    doubled = ("conv2", "inception_3a_1x1", "inception_3a_3x3")
    for node in map(graph.__getitem__, doubled):
        half = np.arange(node.width) % (node.width // 2)
        graph = graph.update(node.with_weights(node.kernel[..., half], node.bias[half]))
    statistics = sensitivity.measure(graph, SINGLE, noise(16))
    keep = {
        name: np.sort(pruning.rank_channels(statistics[name]).order[: graph[name].width // 2])
        for name in doubled
    }
    pruned = pruning.prune(graph, keep, statistics)
    assert pruned.macs < 0.75 * graph.macs
    np.testing.assert_allclose(answers(pruned, noise(4)), answers(graph, noise(4)), atol=5e-3)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(8, 100))
def test_channels_are_ranked_from_fewer_samples_than_channels(seed, count):
    rows = np.random.default_rng(seed).normal(30, 5, (count, 200)).astype(np.float32)
    mean = rows.mean(0).astype(float)
    covariance = rows.T @ rows / count - np.outer(mean, mean)
    ranking = pruning.rank_channels(sensitivity.Sensitivity(mean, covariance, *[np.eye(200)] * 2))
    assert sorted(ranking.order) == [*range(200)]
    assert (np.diff(ranking.losses) <= 0).all() and ranking.losses[0] > 0
    assert ranking.losses[count + 20] < 0.01 * ranking.losses[0]


def test_plans_meet_their_cost_and_refitting_recovers_the_answers(data):
    graph, photos = (
        folding.simplify(read(randomize(tiny_network(normalization=None)))),
        data.pixels(data.typical(96), (64, 64)),
    )
    planner = Planner(graph, sensitivity.measure(graph, SINGLE, photos[:32]))
    for share in (0.8, 0.5):
        plan = planner.plan(share * graph.macs)
        smaller = planner.apply(plan)
        assert (share - 0.15) * graph.macs < smaller.macs <= plan.macs <= share * graph.macs
    fitted = refit(smaller, graph, photos[:80], planner.kept_channels(plan))
    before, after = (
        np.abs(build(g)(photos[80:]) - build(graph)(photos[80:])).mean() for g in (smaller, fitted)
    )
    assert after < before / 2


def test_a_refit_does_not_learn_noise():
    layer = layers.Dense(50, name="main")
    graph = read(randomize(keras.Sequential([keras.Input((4, 4, 3)), layers.Flatten(), layer])))
    photos, node = noise(80, 4), graph["main"]
    patches = photos.reshape(80, -1).astype(np.float32)
    wanted = patches @ node.kernel + node.bias + np.random.default_rng(0).normal(size=(80, 50))
    assert refitting._solve(node, patches, wanted, None) is node


def test_a_split_stem_is_mixed_so_that_int8_adds_less_noise(data):
    stack = [
        layers.Rescaling(1 / 128, -1),
        layers.Conv2D(32, 7, 2, activation="relu", name="conv1"),
    ]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(3)]
    graph = read(randomize(keras.Sequential([keras.Input((64, 64, 3)), *stack])))
    photos = data.pixels(data.typical(16), (64, 64))
    planner = Planner(graph, sensitivity.measure(graph, SINGLE, photos))
    split = planner.apply(Plan({}, {"conv1": 16}, 0, 0))

    def rounding_noise(g):
        peaks = np.abs(build(g.until("conv1_columns"))(photos)).max((0, 1, 2))
        return np.square(g["conv1"].kernel * peaks[:, None]).sum()

    mixed = equalization._spread_stem(split, photos)
    assert rounding_noise(mixed) < 0.8 * rounding_noise(split)
    np.testing.assert_allclose(answers(mixed, photos), answers(split, photos), atol=1e-4)


def test_equalizing_fills_a_linear_layers_range_and_clips_before_a_tanh():
    layers = [
        keras.layers.Conv2D(4, 3, name="thin"),
        keras.layers.Conv2D(4, 1, activation="relu", name="wide"),
    ]
    layers += [keras.layers.MaxPooling2D(), keras.layers.Activation("tanh")]
    layers += [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    graph = read(randomize(keras.Sequential([keras.Input((64, 64, 3)), *layers])))
    even, photos = equalize(graph, noise(4)), noise(4)
    peaks = np.abs(build(even.until("thin"))(photos)).max((0, 1, 2))
    np.testing.assert_allclose(peaks, 6, rtol=1e-3)
    assert even["wide"].activation == "relu6"
    np.testing.assert_allclose(build(even)(photos), build(graph)(photos), atol=1e-3)


@pytest.mark.slow
def test_the_real_network_keeps_its_answers_without_lrn(real_data, real_weights):
    graph = folding.simplify(read(kg.GoogLeNet(weights=real_weights)))
    photos = (data := kg.load_dataset(real_data / "insects", framing="centre")).pixels(
        data.typical(96), (224, 224)
    )
    without = lrn.remove_lrn(graph, photos[:64], steps=300)
    assert not lrn.has_lrn(without) and "lrn1_gate" in without.by_name
    assert has_only_fast_layers(without) and not tfmot_jobs.unsupported_layers(without)
    assert count_partitions(convert(ended(without), "int8", photos[:2])) == 1
    assert (
        answers(without, photos[64:]).argmax(1) == answers(graph, photos[64:]).argmax(1)
    ).mean() > 0.8
