"""A small detector, from `fit` to each way of using its bundle."""

import csv
import json

import numpy as np
import pytest
import urllib3
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.images.shapes import SHAPES, draw_scene
from keras_googlenet.inference.boxes import overlaps
from keras_googlenet.inference.lite import open_interpreter
from keras_googlenet.report.page import render_page
from tests.support import command, command_json


@pytest.fixture
def turned(tmp_path):
    """A large photo that EXIF turns, and its objects in the upright pixels."""
    (image, found), exif = draw_scene(1001), Image.Exif()
    exif[0x0112] = 6
    image = image.resize((1280, 960)).transpose(Image.Transpose.ROTATE_90)
    image.save(tmp_path / "=turned.jpg", exif=exif)
    return tmp_path / "=turned.jpg", 8 * np.array([corners for _, *corners in found])


def test_the_written_file_is_scored_and_keeps_scores_apart_from_boxes(detector, shapes):
    report = json.loads((detector / "report.json").read_text())
    assert report["task"] == "detection"
    assert all(check["passed"] for check in report["checks"])
    result = command_json("evaluate", detector, shapes)
    # As in pycocotools, the photos' order breaks ties between equal scores.
    assert result["map50"] == pytest.approx(report["accuracy"]["exported"]["map50"], abs=0.005)
    assert result["map50"] > 0.6 and result["map"] < result["map50"]
    assert [*result["per_class"]] == [*SHAPES]
    interpreter = open_interpreter((detector / "model.tflite").read_bytes())
    outputs = [(o["name"], o["shape"].tolist()) for o in interpreter.get_output_details()]
    assert outputs == [("location", [1, 84, 4]), ("score", [1, 84, 3])]
    assert "false alarms" in (detector / "report.html").read_text()


def test_predict_gives_pixels_of_the_upright_photo_in_every_form(detector, turned, tmp_path):
    (photo, truth), table = turned, tmp_path / "out.csv"
    found = command_json("predict", detector, photo, "--out", table, "--draw", tmp_path / "drawn")
    given = np.array([each["box"] for each in found["detections"]])
    assert overlaps(truth, given).max(1).min() > 0.5
    np.testing.assert_allclose(
        [d.box for d in kg.Detector(detector).predict(photo)], given, atol=0.1
    )
    rows = [*csv.DictReader(table.read_text("utf-8-sig").splitlines())]
    assert [float(row["right"]) for row in rows] == given[:, 2].tolist()
    assert Image.open(found["drawing"]).size == (1280, 960)


def test_the_server_its_client_and_the_saved_model_agree_with_predict(detector, turned, shapes):
    import tensorflow as tf

    photo, wanted = turned[0], kg.Detector(detector).predict(turned[0])
    with kg.serve(detector, engine="builtin", port=0) as server:
        assert kg.open_model(server.url).predict(photo) == wanted
        assert kg.evaluate(server.url, shapes).map == pytest.approx(
            kg.evaluate(detector, shapes).map
        )
        reply = urllib3.request("POST", f"{server.url}:predict", body=photo.read_bytes()).json()
    (served,) = reply["predictions"]
    assert served["labels"] == [each.label for each in wanted]
    np.testing.assert_allclose(served["boxes"], [each.box for each in wanted], atol=0.01)

    loaded = tf.saved_model.load(detector / "serving/1")
    files = [photo.read_bytes(), (shapes / "test/0000.png").read_bytes()]
    outputs = loaded.signatures["serving_default"](image_bytes=tf.constant(files))
    assert outputs.keys() == served.keys()
    floating = kg.open_model(detector / "model.keras")
    assert floating.spec.sure_from == kg.Detector(detector).spec.sure_from
    for index, file in enumerate(files):
        corners = np.array([each.box for each in floating.predict(file)])
        given = outputs["boxes"][index, : outputs["count"][index]].numpy()
        assert len(given) == len(corners) and overlaps(given, corners).max(1).min() > 0.9


def test_compare_summary_and_ensembles_take_a_detector(detector, shapes):
    contest = kg.compare(detector, detector, shapes)
    assert contest.better is None and not contest.new.wins
    assert kg.evaluate([detector] * 2, shapes).map50 == pytest.approx(contest.new.evaluation.map50)
    assert command_json("summary", detector)["within_budget"]


def test_what_does_not_fit_boxes_is_refused(detector, shapes, bundle, photos):
    for call, words in (
        (lambda: kg.Classifier(detector), "Detector"),
        (lambda: kg.Detector(bundle), "Classifier"),
        (lambda: kg.evaluate(detector, shapes, crops=10), "--crops"),
        (lambda: kg.evaluate(detector, shapes, framing="centre"), "whole photo"),
        (lambda: kg.find_suspects(shapes), "--suspects"),
        (lambda: kg.GoogLeNetDetector(3, None, (100, 100, 3)), "multiple of 32"),
    ):
        with pytest.raises(kg.UsageError, match=words):
            call()
    assert "--draw" in command("predict", bundle, photos, "--draw=x", ok=False).stderr


def test_a_latency_budget_is_timed_on_the_detector(detector, shapes):
    model, data = kg.load_model(detector / "trained.keras"), kg.load_dataset(shapes, 64)
    with pytest.raises(kg.UsageError, match="nearest budget that works is --max-latency-ms"):
        kg.compress(model, data, max_latency_ms=1e-4)


@pytest.mark.slow
def test_a_run_resumes_is_cut_to_a_budget_and_starts_another(shapes, tmp_path):
    import keras

    def interrupt(epoch, logs):
        if epoch == 5:
            raise KeyboardInterrupt

    fields = {"weights": None, "epochs": 14, "image_size": 64, "width": 0.25}
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        kg.train(shapes, tmp_path / "a", callbacks=[stop], **fields)
    report = kg.run(
        shapes, tmp_path / "a", max_macs=9e6, distill_steps=200, thumbnails=True, **fields
    )
    assert [row["epoch"] for row in report.training.history] == [*range(1, 15)]
    assert report.model.macs <= 9e6 and report.accuracy.exported.map50 > 0.6
    assert (
        "image/jpeg" in render_page(report, kg.check_data(shapes)) or not report.accuracy.mistakes
    )
    later = kg.train(shapes, tmp_path / "b", weights=tmp_path / "a", epochs=1)
    assert later.best["val_map50"] > 0.5
