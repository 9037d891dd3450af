import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_googlenet as kg
from keras_googlenet.models.layers import FusedBatchNormalization, LocalResponseNormalization
from keras_googlenet.models.storage import save_model
from tests.support import noise, randomize, spec, tiny_network

MAPS = np.random.default_rng(0).normal(50, 20, (8, 6, 6, 7)).astype(np.float32)


def test_lrn_is_caffes():
    energy = np.stack([(MAPS[..., max(0, c - 2) : c + 3] ** 2).sum(-1) for c in range(7)], -1)
    np.testing.assert_allclose(
        LocalResponseNormalization()(MAPS), MAPS / (1 + 1e-4 / 5 * energy) ** 0.75, rtol=1e-5
    )


@pytest.mark.parametrize("rows", [0, 3])
def test_a_replica_never_hands_the_lrn_kernel_an_empty_batch(rows, monkeypatch):
    kernel, layer = tf.nn.local_response_normalization, LocalResponseNormalization()
    expected = layer(MAPS)[:rows]

    def like_cudnn(x, *settings):
        with tf.control_dependencies([tf.debugging.assert_positive(tf.size(x))]):
            return kernel(x, *settings)

    @tf.function(input_signature=[tf.TensorSpec((None, *MAPS.shape[1:]))])
    def step(x):
        return tf.distribute.OneDeviceStrategy("CPU:0").run(layer, (x,))

    monkeypatch.setattr(tf.nn, "local_response_normalization", like_cudnn)
    np.testing.assert_allclose(step(MAPS[:rows]), expected, rtol=1e-5)


def test_an_empty_batch_leaves_batch_norms_statistics_alone():
    layer = FusedBatchNormalization()
    layer(MAPS, training=True)
    before = layer(MAPS).numpy()
    layer(MAPS[:0], training=True)
    assert np.array_equal(layer(MAPS), before)


def test_batch_norm_is_right_at_inference_after_one_step():
    layer = FusedBatchNormalization()
    learned = layer(MAPS, training=True)
    np.testing.assert_allclose(
        learned, keras.layers.BatchNormalization()(MAPS, training=True), atol=1e-4
    )
    np.testing.assert_allclose(layer(MAPS), learned, atol=0.01)


def test_the_loss_is_main_plus_three_tenths_of_each_head():
    model = randomize(
        kg.GoogLeNet(weights=None, input_shape=(64, 64, 3), classes=3, auxiliary=True, width=0.1)
    )
    model.get_layer("main").kernel.regularizer = lambda kernel: keras.ops.array(5.0)
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"], run_eagerly=True)
    pixels, labels = noise(4), np.array([0, 1, 2, 0])
    outputs = {name: p.numpy() for name, p in model(pixels).items()}
    loss = {name: -np.log(p[range(4), labels]).mean() for name, p in outputs.items()}
    logs = model.test_on_batch(pixels, labels, return_dict=True)
    assert logs["loss"] == pytest.approx(
        loss["main"] + 0.3 * loss["aux1"] + 0.3 * loss["aux2"] + 5, rel=1e-4
    )
    assert logs["accuracy"] == (outputs["main"].argmax(1) == labels).mean()


def test_stock_keras_works_as_on_a_one_output_model(data, tmp_path):
    keras.utils.set_random_seed(0)
    model = tiny_network()
    kg.compile_model(model)
    best = keras.callbacks.ModelCheckpoint(
        tmp_path / "best.keras", monitor="val_accuracy", save_best_only=True
    )
    plateau = keras.callbacks.ReduceLROnPlateau(min_delta=99, patience=0, factor=0.9)
    history = model.fit(
        data.train,
        validation_data=data.validation,
        epochs=8,
        class_weight={0: 1, 1: 2, 2: 1},
        callbacks=[best, plateau],
        verbose=0,
    ).history
    assert set(history) == {"loss", "accuracy", "val_loss", "val_accuracy", "learning_rate"}
    assert history["learning_rate"][-1] < history["learning_rate"][0]
    assert best.best == max(history["val_accuracy"]) > 0.6
    assert keras.saving.load_model(tmp_path / "best.keras").predict(noise(2), verbose=0).shape == (
        2,
        3,
    )


def test_loading_runs_no_code_from_the_file(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x * 2)])
    save_model(model, tmp_path / "model.keras", spec(labels="abc"))
    with pytest.raises(kg.UsageError, match="Lambda"):
        kg.load_model(tmp_path / "model.keras")
