"""Anyone's Keras classifier exports with its own answers."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.compression import compressing
from keras_googlenet.graph.graph import Node
from keras_googlenet.images.probes import draw_pictures
from tests.support import COLOURS, noise, randomize

SIDE = 24
RGB = (SIDE, SIDE, 3)
PICTURES = draw_pictures(20, (SIDE, SIDE))[-6:]
GREY = (PICTURES @ [0.299, 0.587, 0.114])[..., None]


def body():
    return [layers.Conv2D(6, 3, activation="relu"), layers.GlobalAveragePooling2D()]


def stack(*parts, shape=RGB, **options):
    return randomize(keras.Sequential([keras.Input(shape, **options), *parts]))


def scaled(*head, shape=RGB, first=(), **options):
    return stack(layers.Rescaling(1 / 64, -2), *first, *body(), *head, shape=shape, **options)


def functional(function):
    image = keras.Input(RGB)
    return randomize(keras.Model(image, function(image)))


def through(x, *parts):
    for part in parts:
        x = part(x)
    return x


def adapted():
    model = stack(normalization := layers.Normalization(), *body(), layers.Dense(3, "softmax"))
    normalization.adapt(PICTURES.astype("float32"))
    return model


def mixed():
    policy = {"dtype": "mixed_float16"}
    head = layers.Dense(3, "softmax", **policy), layers.Activation("linear", dtype="float32")
    return scaled(*head, first=[layers.Conv2D(4, 1, **policy)])


def augmented():
    changes = layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomContrast(0.5)
    parts = keras.Sequential([*changes, layers.RandomBrightness(0.5), layers.RandomCrop(20, 20)])
    return scaled(layers.Dense(3, "softmax"), first=[parts, layers.Resizing(16, 16)])


def own_activations():
    first = layers.Conv2D(5, 1, activation=layers.LeakyReLU(0.2), kernel_regularizer=ops.sum)
    second = layers.Conv2D(5, 1, activation=lambda x: x * ops.sigmoid(x))
    return scaled(softmax(), first=[first, second])


def averaged(x):
    x = through(x / 64 - 2, *body())
    return layers.Average()([layers.Dense(3, "softmax")(x) for _ in range(2)])


def split_and_shared(x):
    shared, (left, right) = layers.Conv2D(4, 3), ops.split(x / 64 - 2, 2, axis=2)
    return ops.softmax(layers.Dense(3)(ops.mean(shared(left) * shared(right), (1, 2))))


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.parts = [layers.Rescaling(1 / 64, -2), *body(), layers.Dense(3, "softmax")]

    def call(self, x):
        return through(x, *self.parts)


def subclassed():
    (model := Subclassed())(PICTURES.astype("float32"))
    return randomize(model)


def softmax():
    return layers.Dense(3, "softmax")


def same(answers):
    return answers


def two_sided(answers):
    return np.concatenate([1 - answers, answers], 1)


# Each has what it is fed for PICTURES, and what to make of its outputs.
MODELS = {
    "adapted normalization": (adapted, PICTURES, same),
    "mixed precision": (mixed, PICTURES, same),
    "one sigmoid": (lambda: scaled(layers.Dense(1, "sigmoid")), PICTURES, two_sided),
    "one logit": (lambda: scaled(layers.Dense(1)), PICTURES, lambda x: two_sided(ops.sigmoid(x))),
    "a sigmoid a label": (lambda: scaled(layers.Dense(3, "sigmoid")), PICTURES, same),
    "nested logits": (lambda: scaled(keras.Sequential([layers.Dense(3)])), PICTURES, ops.softmax),
    "log softmax": (lambda: scaled(layers.Dense(3, "log_softmax")), PICTURES, np.exp),
    "open size": (lambda: scaled(softmax(), shape=(None, None, 3)), PICTURES, same),
    "bytes in a fixed batch": (
        lambda: scaled(softmax(), dtype="uint8", batch_size=1),
        PICTURES,
        same,
    ),
    "grey": (lambda: scaled(softmax(), shape=(SIDE, SIDE, 1)), GREY, same),
    "grey rows": (
        lambda: scaled(softmax(), shape=RGB[:2], first=[layers.Reshape((SIDE, SIDE, 1))]),
        GREY[..., 0],
        same,
    ),
    "flat": (
        lambda: stack(layers.Rescaling(1 / 255), softmax(), shape=(SIDE**2,)),
        GREY.reshape(6, -1),
        same,
    ),
    "alpha": (
        lambda: scaled(softmax(), shape=(SIDE, SIDE, 4)),
        np.pad(PICTURES, [(0, 0)] * 3 + [(0, 1)], constant_values=255),
        same,
    ),
    "channels first": (
        lambda: scaled(softmax(), shape=(3, SIDE, SIDE), first=[layers.Permute((2, 3, 1))]),
        PICTURES.transpose(0, 3, 1, 2),
        same,
    ),
    "a cast": (
        lambda: functional(lambda x: through(ops.cast(x, "float32") / 64 - 2, *body(), softmax())),
        PICTURES,
        same,
    ),
    "own activations": (own_activations, PICTURES, same),
    "augmentation": (augmented, PICTURES, same),
    "lambdas": (
        lambda: stack(
            layers.Lambda(lambda x: x / SIDE**2),
            *body(),
            layers.Dense(3),
            layers.Lambda(ops.softmax),
        ),
        PICTURES,
        same,
    ),
    "convolutional head": (
        lambda: stack(layers.Rescaling(1 / 255), layers.Conv2D(3, SIDE, activation="softmax")),
        PICTURES,
        lambda x: x[:, 0, 0],
    ),
    "two averaged heads": (lambda: functional(averaged), PICTURES, same),
    "split and shared": (lambda: functional(split_and_shared), PICTURES, same),
    "subclassed": (subclassed, PICTURES, same),
}


def exported(model, classes=3, **options):
    options = {
        "quantization": "float32",
        "image_size": SIDE,
        "labels": list("abc")[:classes],
    } | options
    return kg.Classifier(kg.compress(model, **options).chosen.content)


@pytest.mark.parametrize("name", MODELS)
def test_the_file_gives_the_models_own_answers(name):
    make, fed, meaning = MODELS[name]
    model = make()
    outputs = [model(one[None].astype("float32"), training=False) for one in fed]
    expected = np.asarray(meaning(np.concatenate(outputs)))
    assert expected.std(0).max() > 0.005
    file = exported(model, expected.shape[1])
    np.testing.assert_allclose(file.run(PICTURES), expected, atol=3e-3)
    assert (file.spec.task == "multi-label") == (name == "a sigmoid a label")


@pytest.mark.parametrize(
    "name", ["adapted normalization", "one sigmoid", "grey", "own activations", "lambdas"]
)
def test_int8_keeps_them_too(name, tmp_path):
    make, fed, meaning = MODELS[name]
    model = make()
    expected = meaning(np.asarray(model(fed.astype("float32"), training=False)))
    for index, pixels in enumerate(draw_pictures(30, (SIDE, SIDE))):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    file = exported(model, expected.shape[1], data=kg.load_dataset(tmp_path), quantization="int8")
    np.testing.assert_allclose(file.run(PICTURES), expected, atol=0.06)


@st.composite
def common_networks(draw):
    def one_of(*options):
        return draw(st.sampled_from(options))

    image = keras.Input((SIDE, SIDE, 3))
    x = one_of(layers.Rescaling(1 / 128, -1), layers.Normalization(mean=120, variance=4000))(image)
    for _ in range(draw(st.integers(1, 4))):
        kind = one_of(layers.Conv2D, layers.SeparableConv2D, layers.DepthwiseConv2D)
        width = [] if kind is layers.DepthwiseConv2D else [one_of(x.shape[-1], 5)]
        y = kind(*width, one_of(1, 2, 3), padding="same", use_bias=draw(st.booleans()))(x)
        y = one_of(layers.BatchNormalization, layers.LayerNormalization, layers.Identity)()(y)
        y = one_of(layers.ReLU(6), layers.LeakyReLU(), layers.PReLU(), layers.Activation("swish"))(
            y
        )
        x = one_of(layers.Add if x.shape == y.shape else layers.Concatenate, layers.Concatenate)()(
            [x, y]
        )
        x = one_of(
            layers.MaxPooling2D(2), layers.AveragePooling2D(2), layers.SpatialDropout2D(0.5)
        )(x)
    x = one_of(layers.Flatten, layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D)()(x)
    x = one_of(layers.Softmax(), layers.Activation("sigmoid"))(layers.Dense(3)(x))
    return randomize(keras.Model(image, x), draw(st.integers(0, 9)))


@settings(max_examples=10)
@given(common_networks())
def test_random_networks_of_common_layers_come_through(model):
    expected = model(PICTURES, training=False)
    np.testing.assert_allclose(exported(model).run(PICTURES), expected, atol=1e-3)


def test_a_copy_or_a_file_that_answers_otherwise_fails_the_export(tmp_path, monkeypatch):
    options = {"labels": list("abc"), "quantization": "float32"}
    with monkeypatch.context() as patch:
        patch.setattr(
            Node, "load", lambda node, layer: node.weights and layer.set_weights(node.weights)
        )
        with pytest.raises(kg.CheckError, match="other answers"):
            kg.export(adapted(), tmp_path, **options)
    other = kg.compress(scaled(softmax()), **options).chosen.content
    monkeypatch.setattr(compressing, "convert", lambda *_: other)
    with pytest.raises(kg.CheckError, match="answers as the given model does: no"):
        kg.export(adapted(), tmp_path, **options)
    assert not (tmp_path / "model.tflite").exists()


def test_logits_get_the_loss_and_the_task_that_they_were_meant_for():
    nested = scaled(keras.Sequential([layers.Dense(3)]))
    kg.compile_model(nested)
    assert nested.loss.get_config()["from_logits"]
    nested.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    np.testing.assert_allclose(  # Compiling may have moved the model to bfloat16.
        exported(nested).run(PICTURES), ops.sigmoid(nested(PICTURES)), atol=2e-3
    )


@pytest.mark.parametrize("name", ["-1 1", "caffe", "torch"])
def test_a_pixel_range_is_keras_own_preprocessing(name):
    model = stack(layers.Rescaling(0.02 if name == "caffe" else 1), *body(), softmax())
    mode = "tf" if name == "-1 1" else name
    fed = keras.applications.imagenet_utils.preprocess_input(PICTURES.astype("float32"), mode=mode)
    np.testing.assert_allclose(
        exported(model, pixel_range=name).run(PICTURES), model(fed), atol=1e-3
    )


def test_labels_show_the_pixel_range_and_without_them_the_report_warns(tmp_path):
    # Dark against light, told apart at the middle of a range of -1 to 1.
    model = stack(layers.GlobalAveragePooling2D(), layers.Dense(1, "sigmoid"))
    model.set_weights([np.full((3, 1), 4.0), np.zeros(1)])
    for index, pixels in enumerate(noise(60, SIDE) // 3):
        (folder := tmp_path / "data" / ("dark", "light")[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels + 170 * (index % 2)).save(folder / f"{index}.png")
    report = kg.export(model, tmp_path / "found", tmp_path / "data")
    assert report.model.trained_pixel_range in ("-1 1", "torch") and not report.model.calibrated
    assert kg.evaluate(tmp_path / "found", tmp_path / "data").top1 == 1
    assert kg.evaluate(tmp_path / "found/trained.keras", tmp_path / "data").top1 == 1
    report = kg.export(model, tmp_path / "blind", labels=["dark", "light"], quantization="float32")
    assert [check.name for check in report.warnings] == ["The pixel range is known"]
    later = kg.export(
        tmp_path / "blind", tmp_path / "blind", tmp_path / "data", quantization="float32"
    )
    assert later.accuracy.exported.top1 == 1

    model.save(tmp_path / "own.keras")
    hints = {"labels": ["dark", "light"], "pixel_range": (-1, 1)}
    contest = kg.compare(tmp_path / "own.keras", tmp_path / "found", tmp_path / "data", **hints)
    assert contest.old.evaluation.top1 == contest.new.evaluation.top1 == 1
    with pytest.raises(kg.UsageError, match="scaling inside"):
        kg.open_model(tmp_path / "found", **hints)


KERAS_2 = """
import sys, numpy as np, tensorflow as tf, tf_keras as keras
from tf_keras import layers
image = keras.Input((24, 24, 3))
x = layers.Conv2D(8, 3)(layers.Normalization()(image))
x = layers.BatchNormalization()(layers.DepthwiseConv2D(3)(x))
x = layers.Add()([x, layers.ReLU(6.0)(x)])
base = keras.Model(image, layers.LeakyReLU(0.2)(x))
draw = np.random.default_rng(0).uniform
base.set_weights([draw(-0.4 * (w.ndim > 1), 0.5, w.shape) for w in base.get_weights()])
base.layers[1].adapt(draw(-2, 3, (9, 24, 24, 3)))
head = keras.Sequential([layers.Dense(3, "softmax", input_shape=(8,))])
stacked = keras.Sequential([keras.Sequential([base, layers.GlobalAveragePooling2D()]), head])
base.trainable = False
x = keras.applications.resnet50.preprocess_input(image := keras.Input((24, 24, 3))) / 128
wrapped = keras.Model(image, head(layers.GlobalAveragePooling2D()(base(x, training=False))))
pictures = np.load("pictures.npy").astype("float32")
scaled = pictures / 127.5 - 1
for name, model, fed in (("stacked", stacked, scaled), ("wrapped", wrapped, pictures)):
    model.save(f"{name}.h5")
    np.save(f"{name}.npy", model(fed))
keras.Sequential([keras.Input((24, 24, 3)), layers.Lambda(lambda x: x + 1)]).save("lambda.h5")
"""


def test_files_of_keras_2_open_but_run_no_code(tmp_path):
    np.save(tmp_path / "pictures.npy", PICTURES)
    subprocess.run([sys.executable, "-c", KERAS_2], cwd=tmp_path, check=True, capture_output=True)
    (labels := tmp_path / "labels.txt").write_text(
        "".join(f"{i} {c}\n" for i, c in enumerate(COLOURS))
    )
    for name, pixels in (("stacked", (-1, 1)), ("wrapped", None)):
        file, out = tmp_path / f"{name}.h5", tmp_path / name
        kg.export(file, out, labels=labels, pixel_range=pixels, quantization="float32")
        for model in (kg.Classifier(out), kg.open_model(out / "trained.keras")):
            assert model.labels == tuple(COLOURS)
            np.testing.assert_allclose(
                model.run(PICTURES), np.load(tmp_path / f"{name}.npy"), atol=1e-3
            )
    with pytest.raises(kg.UsageError, match="Lambda"):
        kg.load_model(tmp_path / "lambda.h5")
