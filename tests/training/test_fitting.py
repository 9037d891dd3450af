import dataclasses
import signal

import keras
import numpy as np
import pytest

import keras_googlenet as kg
from keras_googlenet.training import hardware, watchdog
from keras_googlenet.training.averaging import PolyakAverage
from keras_googlenet.training.compiling import learning_rate
from keras_googlenet.training.optimizers import _orthogonalize
from keras_googlenet.training.records import read_history
from tests.support import SINGLE, tiny_network, write_classes
from tests.training import job


@pytest.fixture(scope="module", autouse=True)
def _tiny():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kg.NETWORKS, "googlenet", job.TINY)
        yield


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, job.train(data, folder)


def test_a_run_learns_logs_and_keeps_its_best_epoch(unbroken, data):
    folder, training = unbroken
    assert training.best["val_accuracy"] > 0.9
    assert read_history(folder / "training") == training.history
    assert list(folder.glob("training/tensorboard/*/events*"))
    model = kg.load_model(folder / "trained.keras")
    model.compile(loss="sparse_categorical_crossentropy")
    assert model.evaluate(data.validation, verbose=0) == pytest.approx(
        training.best["val_loss"], abs=0.02
    )


@pytest.mark.parametrize(
    "fault",
    [
        "kill-writing",
        *(pytest.param(f, marks=pytest.mark.slow) for f in ("full-disk", "kill", "interrupt")),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(fault, unbroken, photos, tmp_path):
    if fault == "full-disk":
        with pytest.raises(OSError, match="No space"):
            job.train(photos, tmp_path, fault)
    else:
        assert job.start(photos, tmp_path, fault).wait(300) in (-signal.SIGKILL, -signal.SIGINT)
    assert len(read_history(tmp_path / "training")) == 2
    resumed, (_, expected) = job.train(photos, tmp_path), unbroken
    assert [row["epoch"] for row in resumed.history] == [1, 2, 3, 4]
    assert resumed.history == [pytest.approx(row, rel=1e-3) for row in expected.history]
    for ours, theirs in zip(resumed.model.get_weights(), expected.model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.slow
def test_patience_and_the_best_model_survive_a_resume(data, tmp_path):
    class Worsen(job.Fault):
        def on_epoch_end(self, epoch, logs=None):
            logs[watchdog.SCORE] = -epoch

    class FirstWeights(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.first = self.model.get_weights() if epoch == 0 else self.first

    first, recipe = FirstWeights(), dataclasses.replace(job.RECIPE, epochs=9)
    with pytest.raises(OSError, match="No space"):
        job.train(data, tmp_path, recipe=recipe, callbacks=[Worsen("full-disk"), first])
    training = job.train(data, tmp_path, recipe=recipe, callbacks=[Worsen(None)])
    assert len(training.history) == 1 + recipe.patience
    assert all(map(np.array_equal, training.model.get_weights(), first.first, strict=True))


def test_another_run_never_touches_the_folder(unbroken, data, tmp_path):
    folder, training = unbroken
    before = (folder / "trained.keras").read_bytes()
    with pytest.raises(kg.UsageError, match="seed 0, not 1"):
        job.train(data, folder, seed=1)
    with pytest.raises(kg.UsageError, match="other data"):
        job.train(write_classes(tmp_path / "other", 5), folder)
    assert job.train(data, folder).history == training.history
    assert (folder / "trained.keras").read_bytes() == before
    (tmp_path / "trained.keras").write_text("mine")
    with pytest.raises(kg.UsageError, match="did not write"):
        job.train(data, tmp_path)
    with pytest.raises(kg.UsageError, match="inside the data folder"):
        job.train(tmp_path / "other", tmp_path / "other" / "out")


def test_divergence_stops_the_run(data, tmp_path):
    with pytest.raises(kg.CheckError, match="diverged"):
        job.train(data, tmp_path, recipe=kg.Recipe(epochs=9, learning_rate=1e6, normalization=None))
    assert not (tmp_path / "trained.keras").exists()


def test_a_run_at_chance_is_stopped_after_a_fair_try():
    dog = watchdog.Watchdog(SINGLE, np.eye(5)[np.arange(3000) % 5], np.ones(3000), heads=1.6)
    dog.set_params({"steps": 100})
    logs = {"accuracy": 0.21, "val_accuracy": 0.2, "loss": 2.57, "val_loss": 2.57}
    dog.on_epoch_end(1, logs)
    dog.on_epoch_end(2, logs | {"loss": 2.0})
    dog.on_epoch_end(2, logs | {"accuracy": 0.3})
    with pytest.raises(kg.CheckError, match="stuck at chance"):
        dog.on_epoch_end(2, logs)


@pytest.mark.slow
def test_the_papers_recipe_learns(data, tmp_path):
    training = job.train(
        data, tmp_path, recipe=dataclasses.replace(kg.RECIPES["paper"], epochs=15, batch_size=8)
    )
    assert training.best["val_accuracy"] > 0.9


def test_the_papers_rate_falls_4_percent_every_8_epochs():
    model = tiny_network()
    kg.compile_model(model, "paper")
    assert (type(model.optimizer), model.optimizer.momentum) == (keras.optimizers.SGD, 0.9)
    rate = learning_rate(kg.RECIPES["paper"], 250, 10)
    assert [float(rate(step)) for step in (0, 79, 80, 160)] == pytest.approx(
        [0.01, 0.01, 0.0096, 0.009216]
    )


def test_validation_sees_the_polyak_average_and_training_does_not():
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
    )
    # The gradient is -1, so the weight counts the steps.
    model.compile(keras.optimizers.SGD(1.0), lambda _, output: -output)
    ones = np.ones((60, 1))
    history = model.fit(
        ones,
        ones,
        1,
        validation_data=(ones, ones),
        callbacks=[PolyakAverage(model, 0.75)],
        verbose=0,
    ).history
    assert model.get_weights()[0].item() == 60
    assert -history["val_loss"][0] == pytest.approx(60 - 0.75 / 0.25, abs=0.01)


@pytest.mark.parametrize("shape", [(200, 16), (16, 200)])
def test_muon_evens_out_a_steps_singular_values(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    step = _orthogonalize((left * np.geomspace(1, 0.02, 16) @ right).astype(np.float32))
    values = np.diagonal(left.T @ step.numpy() @ right.T)
    assert np.linalg.norm(values) == pytest.approx(1) and values.min() > 0.6 * values.max()


@pytest.mark.slow
def test_a_bfloat16_model_trains_and_exports_with_builtin_ops(data, monkeypatch):
    monkeypatch.setattr(hardware, "compute_policy", lambda: "mixed_bfloat16")
    model = tiny_network()
    kg.compile_model(model)
    assert [model.get_layer(name).compute_dtype for name in ("conv2", "conv2_bn", "main")] == [
        "bfloat16",
        "bfloat16",
        "float32",
    ]
    assert model.fit(data.train, epochs=3, verbose=0).history["accuracy"][-1] > 0.8
    assert kg.compress(model, data).chosen.comparison.changed <= 1


def test_muon_leaves_a_kernel_alone_once_its_gradient_stops():
    """A map of a detector may see no object for hundreds of steps, and its momentum underflows."""
    import keras
    import tensorflow as tf

    from keras_googlenet.training.optimizers import ConvMuon

    values = np.random.default_rng(0).normal(size=(2, 1, 1, 64, 8)).astype(np.float32)
    kernel, optimizer = keras.Variable(values[0]), ConvMuon(3e-3)
    step = tf.function(lambda gradient: optimizer.apply([gradient], [kernel]), autograph=False)
    step(tf.constant(values[1]))
    moved = kernel.numpy()
    for _ in range(600):
        step(tf.zeros(kernel.shape))
    np.testing.assert_array_equal(kernel.numpy(), moved)
    for power in range(15, 25):
        step(tf.constant(values[1] * 10.0**-power))
    assert np.isfinite(kernel.numpy()).all()
