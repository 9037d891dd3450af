import pytest
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.tasks import task_of

CHANGES = {
    "whole": {},
    "centre": {"framing": "centre"},
    # Every label but one is over its threshold, so the answer has several.
    "multi-label": {"task": "multi-label", "thresholds": (0, 1.1, 0)},
}


@pytest.fixture(params=[*CHANGES, "format 1"])
def model_file(request, bundle, tmp_path):
    """Each kind of model that an example must tell from the file alone."""
    if request.param in CHANGES:
        model = kg.Classifier(bundle)
        content = add_metadata(model.content, model.spec.replace(**CHANGES[request.param]))
    else:
        content = (request.getfixturevalue("released") / "model.tflite").read_bytes()
    (tmp_path / "model.tflite").write_bytes(content)
    return tmp_path / "model.tflite"


@pytest.fixture
def white(tmp_path):
    Image.new("RGB", (96, 80), "white").save(tmp_path / "white.png")
    return tmp_path / "white.png"


@pytest.fixture
def agrees(model_file):
    """Checks an example's text for a photo against `predict`."""
    model = kg.Classifier(model_file)

    def check(text, photo):
        _, answer = task_of(model.spec).decode(model, next(model.probabilities(photo)), 5)
        lines = [f"{each.label} {each.probability:.3f}" for each in answer if each.sure]
        assert text.splitlines() == (lines or ["not sure"]), photo

    return check
