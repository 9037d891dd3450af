import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.tensorflow import trainer

from keras_googlenet.training import distribution, hardware


def test_the_description_names_the_gpus_or_says_how_to_use_one(monkeypatch):
    monkeypatch.setattr(hardware, "compute_policy", lambda: "float32")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    assert "the CPU" in hardware.describe_devices() and "[cuda]" in hardware.describe_devices()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["A", "B"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda g: {"device_name": g})
    assert hardware.describe_devices() == "2 GPUs (A, B) in float32"


def test_a_strategy_fits_any_kind_of_target_and_keras_is_left_as_it_was():
    targets = {"scores": np.ones((4, 3), np.float32), "boxes": np.ones((4, 4), np.float32)}
    data = tf.data.Dataset.from_tensor_slices((np.ones((4, 2), np.float32), targets)).batch(2)
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        x = keras.Input((2,))
        outputs = {name: keras.layers.Dense(y.shape[1])(x) for name, y in targets.items()}
        model = keras.Model(x, outputs)
        model.compile("sgd", dict.fromkeys(targets, "mse"))
    stock = trainer.reduce_per_replica
    with distribution.working_fit(model, data.element_spec):
        first, second = model.fit(data, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert second < first
    assert trainer.reduce_per_replica is stock and "_maybe_symbolic_build" not in vars(model)
