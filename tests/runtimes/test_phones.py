"""The exported file in MediaPipe, in an old TFLite, on Arm, and without TensorFlow."""

import json
import os
import subprocess

import numpy as np
import pytest
import urllib3
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.inference import boxes
from keras_googlenet.inference.lite import open_interpreter
from keras_googlenet.tasks.classification.task import TEMPERATURES
from tests.support import ISOLATED, ROOT, RUNTIMES, read_samples, started

MEDIAPIPE = """
import json, sys
import mediapipe as mp
import numpy as np
images = [mp.Image(mp.ImageFormat.SRGB, pixels) for pixels in np.load(sys.argv[2])]
with mp.tasks.vision.ImageClassifier.create_from_model_path(sys.argv[1]) as classifier:
    results = [classifier.classify(image) for image in images]
ranked = [result.classifications[0].categories for result in results]
print(json.dumps([{c.category_name: c.score for c in row} for row in ranked]))
"""
DETECTOR = """
import json, sys
import mediapipe as mp
import numpy as np
vision, base = mp.tasks.vision, mp.tasks.BaseOptions(sys.argv[1])
options = vision.ObjectDetectorOptions(base, score_threshold=float(sys.argv[3]))
with vision.ObjectDetector.create_from_options(options) as detector:
    for pixels in np.load(sys.argv[2]):
        found = detector.detect(mp.Image(mp.ImageFormat.SRGB, pixels)).detections
        rows = [(d.categories[0], d.bounding_box) for d in found]
        print(json.dumps([[c.category_name, c.score, *vars(box).values()] for c, box in rows]))
"""
OLD = """
import json, sys, zipfile
import numpy as np
from tflite_runtime.interpreter import Interpreter
labels = zipfile.ZipFile(sys.argv[1]).read("labels.txt").decode().splitlines()
run = Interpreter(sys.argv[1]).get_signature_runner()
rows = [run(image=pixels[None])["probabilities"][0].tolist() for pixels in np.load(sys.argv[2])]
print(json.dumps([dict(zip(labels, row)) for row in rows]))
"""


def output(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.mark.runtimes
@pytest.mark.parametrize(
    ("python", "script"),
    [
        # MediaPipe sends usage metrics, so it runs with no network.
        ([*ISOLATED, RUNTIMES / "mediapipe/bin/python"], MEDIAPIPE),
        ([RUNTIMES / "old/bin/python"], OLD),
    ],
    ids=["mediapipe", "tflite 2.7"],
)
def test_a_guarded_model_is_right_and_not_sure_of_white(python, script, bundle, photos, tmp_path):
    model = kg.Classifier(bundle)
    samples = [bundle / "samples" / sample["input"] for sample in read_samples(bundle)]
    sources = [*samples, *sorted(photos.glob("test/*/0.jpg")), Image.new("RGB", (64, 64), "white")]
    inputs = [model.prepare(source) for source in sources]
    np.save(tmp_path / "inputs.npy", inputs)
    results = json.loads(
        output(*python, "-c", script, bundle / "model.tflite", tmp_path / "inputs.npy")
    )
    rows = np.array([[scores[label] for label in model.labels] for scores in results])
    # The old kernels round differently, by a quantization step.
    np.testing.assert_allclose(rows, model.run(inputs), atol=0.02 if script == OLD else 1e-4)
    assert (rows[-4:] >= model.spec.sure_from).tolist() == np.eye(4, 3, dtype=bool).tolist()


@pytest.mark.runtimes
def test_mediapipe_finds_our_boxes_under_its_own_rule(detector, shapes, tmp_path):
    model = kg.Detector(detector)
    inputs = [model.prepare(photo) for photo in sorted(shapes.glob("test/*.png"))]
    np.save(tmp_path / "inputs.npy", inputs)
    words = [detector / "model.tflite", tmp_path / "inputs.npy", str(model.spec.sure_from[0])]
    lines = output(
        *ISOLATED, RUNTIMES / "mediapipe/bin/python", "-c", DETECTOR, *words
    ).splitlines()
    for line, raw in zip(lines, model._invoke(inputs), strict=True):
        ours = boxes.detections(boxes.decode_as_mediapipe(raw, model.spec), model.spec, (64, 64))
        theirs = sorted(json.loads(line), key=lambda row: -row[1])
        assert [row[1] for row in theirs] == pytest.approx([each.score for each in ours], abs=1e-4)
        assert sorted(row[0] for row in theirs) == sorted(each.label for each in ours)
        for _, _, left, top, width, height in theirs:
            # It cuts each number down to a whole pixel, and does not clip.
            box = np.clip([left, top, left + width, top + height], 0, 64)
            assert min(abs(box - each.box).max() for each in ours) < 2.01
    assert sum(map(len, map(json.loads, lines))) > len(lines)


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
    tensors = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
    ops = interpreter._get_ops_details()
    ends = [tensors[op["inputs"][0]] for op in ops if op["op_name"] == "DEQUANTIZE"]
    (step,) = (end["quantization"][0] for end in ends if end["shape"].tolist() == [1, 3])
    # The calibration may sharpen the logits.
    step /= TEMPERATURES[0]
    for line, ours in zip(lines, model.probabilities(files), strict=True):
        theirs = {row["label"]: row["probability"] for row in json.loads(line)["predictions"]}
        # Probabilities show logits up to a constant, so one step each is a spread of two.
        assert np.ptp(np.log([theirs[label] for label in model.labels] / ours)) <= 2.01 * step
