"""Small photos, networks and processes for the tests."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from keras_googlenet.core.spec import CLASSIFICATION, ModelSpec
from keras_googlenet.tasks import TASKS

SINGLE = TASKS[CLASSIFICATION]
ROOT = Path(__file__).parent.parent
RUNTIMES = ROOT / ".runtimes"
# A network that has only a loopback.
ISOLATED = ["unshare", "--map-root-user", "--net"]
COLOURS = {"blue": (40, 60, 220), "green": (40, 200, 60), "red": (220, 50, 40)}


def spec(side=64, labels="abc", **fields):
    return ModelSpec(tuple(labels), (side, side), **fields)


def ended(graph):
    """Puts the softmax on a graph of logits."""

    return SINGLE.ending(graph)


def compare(reference, answers, truths):
    """Compares answers to photos of these classes. A class of -1 is no label."""
    marks = np.arange(reference.shape[1]) == np.array(truths)[:, None]
    return SINGLE.compare(reference, answers, np.where(np.array(truths)[:, None] < 0, -1, marks))


def assert_same_answers(answers, expected):
    """Allows for two resizes' rounding, which a guard that is half shut magnifies.

    The guard scales all logits alike, so their direction is held to a tight limit.
    """
    logits = np.log([answers, expected])
    logits -= logits.mean(2, keepdims=True)
    np.testing.assert_allclose(*logits / np.linalg.norm(logits, axis=2, keepdims=True), atol=0.03)
    np.testing.assert_allclose(answers, expected, atol=0.15)


def draw(colour, seed, size=(96, 80)):
    """A disc of one colour on a noisy ground."""
    random = np.random.default_rng(seed)
    ground = random.integers(60, 180, (6, 6, 3), dtype=np.uint8)
    image = Image.fromarray(ground).resize(size, Image.Resampling.BICUBIC)
    centre = tuple(random.uniform(0.4, 0.6, 2) * size)
    ImageDraw.Draw(image).circle(centre, min(size) * random.uniform(0.25, 0.35), colour)
    return image


def write_classes(folder, count, colours=COLOURS, first_seed=0):
    for offset, (name, colour) in enumerate(colours.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            draw(colour, first_seed + 1000 * offset + index).save(folder / name / f"{index}.jpg")
    return folder


def tiny_network(input_shape=(64, 64, 3), classes=3, normalization="batch", auxiliary=True, **_):
    """GoogLeNet's stem, one module and one auxiliary head, which traces in a second or two."""
    import keras

    from keras_googlenet.models import googlenet
    from keras_googlenet.models.auxiliary import AuxiliaryModel

    blocks = googlenet.Blocks(normalization, width=0.25, unit=1.0)
    image = keras.Input(input_shape, name="image")
    stem = blocks.stem(image, "separable")
    x = blocks.inception(stem, googlenet.TABLE_1["3a"], "inception_3a")
    x = keras.layers.Dropout(0.2)(keras.layers.GlobalAveragePooling2D(name="pool5")(x))
    main = googlenet.classify(x, classes, "main")
    if not auxiliary:
        return keras.Model(image, main)
    return AuxiliaryModel(
        image, {"main": main, "aux1": blocks.auxiliary_head(stem, classes, "aux1")}
    )


def randomize(model, seed=0):
    """Gives biases and batch norm values that a wrong rewrite cannot get away with."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.5, 1.5, weight.shape))
        elif weight.name == "kernel":
            weight.assign(random.normal(0, (2 / np.prod(weight.shape[:-1])) ** 0.5, weight.shape))
        else:
            weight.assign(random.normal(0, 0.2, weight.shape))
    return model


def noise(count, size=64, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def command(*words, ok=True, python=(), **options):
    """Runs the real program. A failure must be one message, with no traceback."""
    result = subprocess.run(
        [sys.executable, *python, "-m", "keras_googlenet", *map(str, words)],
        capture_output=True,
        text=True,
        timeout=900,
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stderr
    return result


def command_json(*words):
    return json.loads(command(*words, "--json").stdout)


def install_program(monkeypatch, folder, name, script, *python_flags):
    """Puts a Python script on PATH as a stand-in for a program."""
    (folder / "bin").mkdir(exist_ok=True)
    words = shlex.join([sys.executable, *python_flags, str(script)])
    (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)


@contextlib.contextmanager
def started(*words, python=sys.executable, **options):
    """Starts the real program, and kills it at the end if it still runs."""
    words = [python, "-m", "keras_googlenet", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_samples(bundle):
    return json.loads((bundle / "samples/expected.json").read_text())
