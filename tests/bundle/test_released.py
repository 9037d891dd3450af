"""What the first release stored, in format 1, opens whole."""

import json

import numpy as np
import pytest

import keras_googlenet as kg
from keras_googlenet.bundle.demo import run_demo
from tests.bundle.test_export import contents
from tests.support import read_samples


def answers(model, folder):
    photos = [folder / "samples" / sample["photo"] for sample in read_samples(folder)]
    return np.array(list(model.probabilities(photos)))


def expected(folder):
    return [sample["probabilities"] for sample in read_samples(folder)]


@pytest.mark.parametrize("kind", ["", "model.keras", "trained.keras", "serving/1"])
def test_it_predicts_its_samples_from_the_centre(kind, released):
    model = kg.open_model(released / kind)
    assert (model.spec.framing, model.labels) == ("centre", tuple("0123456789"))
    np.testing.assert_allclose(
        answers(model, released), expected(released), atol=0.15 if kind else 0.03
    )


def test_it_is_served(released):
    with kg.serve(released, engine="builtin", port=0) as server:
        served = answers(kg.open_model(server.url), released)
    np.testing.assert_allclose(served, expected(released), atol=0.03)


def test_its_training_is_reused_with_its_own_split_and_exported_into(released):
    before, old = contents(released), json.loads((released / "report.json").read_text())
    report, _ = run_demo(released)
    assert (report.version, report.framing, report.settings.mirror) == (2, "centre", False)
    assert report.training.history == old["training"]["history"]
    assert report.data["splits"] == old["data"]["splits"]
    assert report.accuracy.exported.top1 > 0.98 and not report.warnings
    kept = [name for name in before if name.startswith(("serving", "training"))]
    assert all(contents(released)[name] == before[name] for name in kept)
    ends = (kg.load_model(released / name) for name in ("trained.keras", "training/finished.keras"))
    np.testing.assert_equal(*(model.get_weights() for model in ends))
    learnt = kg.evaluate(released, released / "digits", split="train").learnt
    assert learnt.sum() == old["data"]["splits"]["train"]

    again = kg.export(released, released, quantization="float32")
    assert (again.version, again.framing, again.settings.mirror) == (3, "centre", False)
