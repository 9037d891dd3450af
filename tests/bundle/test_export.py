import contextlib
import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.compression import candidates
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.lite import open_interpreter
from keras_googlenet.models.storage import save_model
from keras_googlenet.report.page import render_page
from tests.support import COLOURS, ROOT, draw, read_samples, spec, write_classes


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".keras-googlenet" not in path.parts
    }


def test_the_bundle_is_whole_and_its_report_is_true(bundle, photos):
    names = {
        "trained.keras",
        "model.keras",
        "model.tflite",
        "labels.txt",
        "serving",
        "report.json",
        "report.html",
        ".keras-googlenet",
        "samples",
        *(f"{name}.config" for name in ("models", "monitoring", "batching")),
    }
    assert {path.name for path in bundle.iterdir()} == names
    assert (bundle / "labels.txt").read_text() == "blue\ngreen\nred\n"
    content, report = (
        (bundle / "model.tflite").read_bytes(),
        json.loads((bundle / "report.json").read_text()),
    )
    assert (bundle / "serving/1/model.tflite").read_bytes() == content
    interpreter = open_interpreter(content)
    ends = [
        (d["dtype"], d["shape"].tolist())
        for d in interpreter.get_input_details() + interpreter.get_output_details()
    ]
    assert ends == [(np.uint8, [1, 64, 64, 3]), (np.float32, [1, 3])]
    assert "LOCAL_RESPONSE_NORMALIZATION" not in read_contents(content).ops
    assert report["model"]["macs"] == kg.count_cost(kg.load_model(bundle / "model.keras")).macs
    assert all(check["passed"] for check in report["checks"])
    assert report["accuracy"]["split"] == "test"
    assert report["accuracy"]["exported"]["top1"] == kg.evaluate(bundle, photos).top1 > 0.9


@pytest.mark.parametrize("kind", ["", "model.tflite", "model.keras", "trained.keras", "serving/1"])
def test_every_kind_of_model_carries_its_labels(bundle, kind):
    best = kg.open_model(bundle / kind).predict(draw(COLOURS["green"], 9))[0]
    assert best.label == "green"


def test_the_samples_give_their_answers_and_show_up_swapped_channels(bundle):
    model, samples = kg.Classifier(bundle), read_samples(bundle)
    expected = np.array([sample["probabilities"] for sample in samples])
    inputs = np.array([Image.open(bundle / "samples" / sample["input"]) for sample in samples])
    photos = [bundle / "samples" / sample["photo"] for sample in samples]
    np.testing.assert_array_equal(model.run(inputs), expected)
    np.testing.assert_array_equal(list(model.probabilities(photos)), expected)
    assert abs(model.run(inputs[..., ::-1]) - expected).max() > 0.1


def test_a_new_export_adds_a_version_from_unlabelled_photos(bundle, photos, tmp_path):
    out, flat = shutil.copytree(bundle, tmp_path / "out"), tmp_path / "flat"
    flat.mkdir()
    for index, path in enumerate(photos.glob("train/*/*")):
        shutil.copy(path, flat / f"{index}.jpg")
    report = kg.export(bundle / "model.keras", out, flat, max_macs=2.5e6, distill_steps=4)
    assert (report.version, report.labels) == (2, tuple(COLOURS))
    assert report.model.macs <= 2.5e6
    assert "answers agree" in report.headlines()["Budget cost"]
    assert contents(out / "serving/1") == contents(bundle / "serving/1")
    assert kg.evaluate(out, photos).top1 > 0.9
    (earlier,) = out.glob("trained-*.keras")
    assert earlier.read_bytes() == (bundle / "trained.keras").read_bytes()


def test_a_failed_check_names_the_figure_and_loses_nothing(bundle, data, tmp_path, monkeypatch):
    convert = candidates.convert

    def spoiled(graph, *rest):
        last = graph["main"]
        return convert(
            graph.update(last.with_weights(last.kernel[:, ::-1], last.bias[::-1])), *rest
        )

    monkeypatch.setattr(candidates, "convert", spoiled)
    out = shutil.copytree(bundle, tmp_path / "out")
    for folder in (out, tmp_path / "new"):
        with pytest.raises(kg.CheckError, match=r"\d+ photos lost.*--max-accuracy-drop"):
            kg.export(bundle / "model.keras", folder, data, quantization="float32")
    assert contents(out) == contents(bundle)
    assert set(contents(tmp_path / "new")) == {"trained.keras"}


def test_a_loss_that_only_test_shows_is_published_with_a_warning(
    bundle, data, tmp_path, monkeypatch
):
    swapped = kg.Classifier(bundle)
    monkeypatch.setattr(swapped, "run", lambda batch: kg.Classifier.run(swapped, batch)[:, ::-1])
    monkeypatch.setattr("keras_googlenet.bundle.measuring.LiteModel", lambda content: swapped)
    report = kg.export(bundle / "model.keras", tmp_path / "out", data, quantization="float32")
    assert [check.name for check in report.warnings] == ["The test photos show no larger loss"]
    assert report.accuracy.confusion == [[0, 2, 10], [1, 1, 10], [2, 0, 10]]
    assert len(report.accuracy.mistakes) == 12

    page = (tmp_path / "out/report.html").read_text()
    assert report.accuracy.mistakes[0].image in page and "image/jpeg" not in page
    for path in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        assert str(tmp_path.parent).encode() not in path.read_bytes(), path
    copying = dataclasses.replace(report.settings, thumbnails=True)
    odd = dataclasses.replace(report, settings=copying, labels=("<script>", "b", "c"))
    page = render_page(odd, data.inspection)
    assert page.count("data:image/jpeg") == 12
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_a_custom_head_exports(bundle, data, tmp_path):
    trained = kg.load_model(bundle / "model.keras")
    base = keras.Model(trained.input, trained.get_layer("pool5").output)
    base.trainable = False
    model = keras.Sequential(
        [
            keras.Input((64, 64, 3)),
            base,
            keras.layers.Dense(16, "relu"),
            keras.layers.Dropout(0.1),
            keras.layers.Dense(3),
        ]
    )
    kg.compile_model(model, kg.Recipe(optimizer="adam", learning_rate=0.05))
    model.fit(data.train, epochs=4, verbose=0)
    assert kg.export(model, tmp_path, data=data).accuracy.exported.top1 > 0.9


def test_a_foreign_file_needs_labels_and_a_users_files_are_not_replaced(bundle, photos, tmp_path):
    model = kg.load_model(bundle / "model.keras")
    model.save(tmp_path / "foreign.keras")
    with pytest.raises(kg.UsageError, match="--labels FILE"):
        kg.export(tmp_path / "foreign.keras", tmp_path / "out", photos)
    save_model(model, tmp_path / "model.keras", spec(labels=COLOURS))
    with pytest.raises(kg.UsageError, match="did not write"):
        kg.export(tmp_path / "model.keras", tmp_path, photos)


def test_test_photos_never_calibrate(plain, photos, tmp_path):
    shutil.copytree(photos / "test", tmp_path / "data/test")
    with pytest.raises(kg.UsageError, match="no train split"):
        kg.export(plain, tmp_path / "out", tmp_path / "data")


def test_evaluation_takes_any_subset_of_the_classes(bundle, tmp_path):
    result = kg.evaluate(
        [bundle, bundle / "model.keras"], write_classes(tmp_path, 4, {"Red": COLOURS["red"]})
    )
    assert (result.count, result.top1) == (4, 1.0)


def test_the_plain_python_example_agrees_with_predict(bundle, photos):
    photo = photos / "test/blue/0.jpg"
    words = [sys.executable, ROOT / "export/python/classify.py", bundle / "model.tflite", photo]
    label, probability = subprocess.run(
        words, capture_output=True, check=True, text=True
    ).stdout.split()
    best = kg.Classifier(bundle).predict(photo)[0]
    assert (label, float(probability)) == (best.label, pytest.approx(best.probability, abs=0.02))


def test_unusual_keras_models_get_an_answer_or_a_message(tmp_path):
    def network(*shapes):
        inputs = [keras.Input(shape) for shape in shapes]
        x = keras.layers.Conv2D(4, 3)(keras.layers.Concatenate()(inputs))
        x = keras.layers.Flatten()(keras.layers.GlobalAveragePooling2D()(x))
        return keras.Model(inputs, keras.layers.Dense(2, "softmax")(x))

    dense = kg.DenseEvaluation(network((64, 64, 3)), ["a", "b"])
    assert len(dense.predict(np.zeros((80, 90, 3), np.uint8))) == 2
    with pytest.raises(kg.UsageError, match="fixed size"):
        kg.count_cost(network((None, None, 3)))
    network((64, 64, 3), (64, 64, 3)).save(tmp_path / "two.keras")
    with pytest.raises(kg.UsageError, match="one image input"):
        kg.open_model(tmp_path / "two.keras", ["a", "b"])


@given(st.integers(1, 900), st.binary(max_size=4))
def test_damage_to_the_labels_never_changes_them(bundle, back, junk):
    content = (bundle / "model.tflite").read_bytes()
    at = len(content) - back % (len(content) - content.rindex(b"PK\3\4"))
    damaged = content[:at] + junk + content[at + len(junk) :] * bool(junk)
    with contextlib.suppress(kg.UsageError):
        assert kg.Classifier(damaged).labels == ("blue", "green", "red")


def test_the_reports_code_applies_each_labels_threshold(plain, tmp_path):
    report = kg.export(plain, tmp_path, quantization="float32")
    for thresholds, code in (((0.5,) * 3, "0.500"), ((0.2, 0.3, 0.4), "listOf(0.2, 0.3, 0.4)")):
        page = render_page(dataclasses.replace(report, thresholds=thresholds), None)
        assert f"it.score() >= {code}" in page
