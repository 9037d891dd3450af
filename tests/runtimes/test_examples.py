import subprocess
import sys

from keras_googlenet.devices.browser import SCRIPT
from tests.support import ROOT


def test_the_python_example_obeys_the_file(model_file, agrees, photos, white):
    for photo in (photos / "test/blue/0.jpg", white):
        words = [sys.executable, ROOT / "export/python/classify.py", model_file, photo]
        agrees(subprocess.check_output(words, text=True), photo)


def test_the_web_example_has_the_packages_script():
    assert (ROOT / "export/web/photos.js").read_bytes() == SCRIPT.read_bytes()
