"""The exported file in MediaPipe, on Arm, and in an install without TensorFlow."""

import json
import os
import subprocess

import numpy as np
import pytest
import urllib3

import keras_googlenet as kg
from keras_googlenet.inference.classifier import open_interpreter
from tests.support import ISOLATED, ROOT, RUNTIMES, read_samples, started

MEDIAPIPE = """
import json, sys
import mediapipe as mp
with mp.tasks.vision.ImageClassifier.create_from_model_path(sys.argv[1]) as classifier:
    results = [classifier.classify(mp.Image.create_from_file(path)) for path in sys.argv[2:]]
ranked = [result.classifications[0].categories for result in results]
print(json.dumps([{c.category_name: c.score for c in row} for row in ranked]))
"""


def output(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.mark.runtimes
def test_mediapipe_gives_our_labels_and_scores(bundle):
    samples = read_samples(bundle)
    files = [bundle / "samples" / sample["input"] for sample in samples]
    # MediaPipe sends usage metrics, so it runs with no network.
    python = [*ISOLATED, RUNTIMES / "mediapipe/bin/python"]
    results = json.loads(output(*python, "-c", MEDIAPIPE, bundle / "model.tflite", *files))
    for sample, scores in zip(samples, results, strict=True):
        expected = dict(zip(("blue", "green", "red"), sample["probabilities"], strict=True))
        assert scores == pytest.approx(expected, abs=1e-4)


@pytest.mark.runtimes
def test_the_install_without_tensorflow_runs_a_bundle(bundle, photos, tmp_path):
    python = RUNTIMES / "device/bin/python"
    assert "tensorflow" not in output(python, "-m", "pip", "list")

    def result(*words):
        return json.loads(output(python, "-m", "keras_googlenet", *words, "--json", cwd=tmp_path))

    assert result("predict", bundle, photos / "test/red/0.jpg")["predictions"][0]["label"] == "red"
    assert result("evaluate", bundle, photos)["top1"] == kg.evaluate(bundle, photos).top1
    assert result("benchmark", bundle)["results"][0]["p50_ms"] > 0
    serve = ["serve", bundle, "--engine=builtin", "--port=0", "--json"]
    with started(*serve, python=python, cwd=tmp_path) as server:
        assert urllib3.request("GET", json.loads(server.stdout.readline())["url"]).status == 200


@pytest.mark.arm
def test_arm_is_within_one_quantization_step(bundle, photos):
    root, files = RUNTIMES / "arm", sorted(photos.glob("test/*/*.jpg"))
    # The default processor has SME, whose int8 results are wrong in qemu 7.2 and right in 10.2.
    emulator = ["qemu-aarch64-static", "-cpu", "cortex-a76"]
    python = [*emulator, "-L", root / "aarch64-conda-linux-gnu/sysroot", root / "bin/python3.14"]
    paths = {"PYTHONPATH": f"{ROOT}:{root / 'site'}", "LD_LIBRARY_PATH": str(root / "lib")}
    words = ["-m", "keras_googlenet", "predict", bundle, *files, "--json"]
    lines = output(*python, *words, env=os.environ | paths).splitlines()

    model = kg.Classifier(bundle)
    interpreter = open_interpreter(model.content)
    (last,) = (op for op in interpreter._get_ops_details() if op["op_name"] == "DEQUANTIZE")
    step, _ = interpreter.get_tensor_details()[last["inputs"][0]]["quantization"]
    for line, ours in zip(lines, model.probabilities(files), strict=True):
        theirs = {row["label"]: row["probability"] for row in json.loads(line)["predictions"]}
        # Probabilities show logits up to a constant, so one step each is a spread of two.
        assert np.ptp(np.log([theirs[label] for label in model.labels] / ours)) <= 2.01 * step
