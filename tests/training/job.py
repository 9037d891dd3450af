"""Trains the tiny network in a process that a test can kill: `python -m ... DATA OUT FAULT`."""

import dataclasses
import errno
import os
import signal
import subprocess
import sys

import keras
import numpy as np

import keras_googlenet as kg
from keras_googlenet.training import fitting
from tests.support import ROOT, tiny_network

RECIPE = dataclasses.replace(kg.RECIPES["scratch"], epochs=4, batch_size=16, polyak=0.9, patience=3)
TINY = dataclasses.replace(kg.NETWORKS["googlenet"], build=tiny_network)


class Fault(keras.callbacks.Callback):
    """Strikes once: in the third epoch, or while its checkpoint is half written."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.savez = kind, np.savez

    def on_epoch_begin(self, epoch, logs=None):
        self.due = epoch == 2
        if self.due and self.kind in ("kill-writing", "full-disk"):
            np.savez = self.write_half

    def on_train_batch_end(self, batch, logs=None):
        if self.due and batch == 2 and self.kind in ("kill", "interrupt"):
            os.kill(os.getpid(), signal.SIGKILL if self.kind == "kill" else signal.SIGINT)

    def write_half(self, path, **arrays):
        np.savez = self.savez
        np.savez(path, **arrays)
        os.truncate(path, path.stat().st_size // 2)
        if self.kind == "full-disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.kill(os.getpid(), signal.SIGKILL)


def train(data, out, fault=None, **options):
    return kg.train(
        data,
        out,
        **{"weights": None, "recipe": RECIPE, "image_size": 64, "callbacks": [Fault(fault)]}
        | options,
    )


def start(photos, out, fault="none", **environment):
    words = [sys.executable, "-m", "tests.training.job", str(photos), str(out), fault]
    return subprocess.Popen(
        words, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


if __name__ == "__main__":
    kg.NETWORKS["googlenet"] = TINY
    if devices := int(os.environ.get("TEST_DEVICES", 0)):
        import tensorflow as tf

        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * devices
        )
        strategy = tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(devices)])
        fitting.distribution.choose_strategy = lambda: strategy
    result = train(*sys.argv[1:4])
    print(
        sum(
            float(np.abs(weight.numpy()).sum(dtype=float))
            for weight in result.model.trainable_weights
        ),
        result.best["val_accuracy"],
    )
