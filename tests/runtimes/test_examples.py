import subprocess
import sys

import numpy as np

import keras_googlenet as kg
from keras_googlenet.devices.browser import SCRIPT
from tests.support import ROOT


def test_the_python_example_obeys_the_file(model_file, agrees, photos, white):
    for photo in (photos / "test/blue/0.jpg", white):
        words = [sys.executable, ROOT / "export/python/classify.py", model_file, photo]
        agrees(subprocess.check_output(words, text=True), photo)


def test_the_python_example_finds_the_boxes_of_predict(detector, shapes):
    photo = shapes / "test/0005.png"
    words = [sys.executable, ROOT / "export/python/classify.py", detector / "model.tflite", photo]
    lines = [line.split() for line in subprocess.check_output(words, text=True).splitlines()]
    wanted = kg.Detector(detector).predict(photo)
    assert [line[0] for line in lines] == [each.label for each in wanted]
    np.testing.assert_allclose(
        np.array(lines)[:, 2:].astype(float), [d.box for d in wanted], atol=0.51
    )


def test_the_python_examples_camera_loop_keeps_red_and_blue_apart(bundle, photos, tmp_path):
    import cv2

    video = cv2.VideoWriter(tmp_path / "a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (96, 80))
    for name in ("red", "blue"):
        video.write(cv2.imread(photos / f"test/{name}/0.jpg"))
    video.release()
    words = [
        ROOT / "export/python/classify.py",
        bundle / "model.tflite",
        "--camera",
        tmp_path / "a.avi",
    ]
    assert subprocess.check_output([sys.executable, *words], text=True).split()[::2] == [
        "red",
        "blue",
    ]


def test_the_web_example_has_the_packages_script():
    assert (ROOT / "export/web/photos.js").read_bytes() == SCRIPT.read_bytes()
