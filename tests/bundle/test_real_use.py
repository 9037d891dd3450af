"""The whole frame, honest figures, "not sure", several labels, and improving a model."""

import csv
import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import keras_googlenet as kg
from keras_googlenet.bundle import suspects
from keras_googlenet.cli.table import as_text
from tests.support import COLOURS, SINGLE, command, command_json, draw, noise, write_classes
from tests.training import job

JUNK = [*(np.full((80, 96, 3), level, np.uint8) for level in (0, 8, 255)), noise(1)[0]]


@pytest.fixture
def _tiny(monkeypatch):
    monkeypatch.setitem(kg.NETWORKS, "googlenet", job.TINY)


@given(st.integers(0, 9999), st.sampled_from([(0, 0), (0, 150), (80, 0), (80, 150)]))
def test_no_view_cuts_off_a_mark_in_a_corner(seed, corner):
    pixels = np.zeros((90, 160, 3), np.uint8)
    pixels[corner[0] : corner[0] + 10, corner[1] : corner[1] + 10] = 255
    view = kg.Augmentation().apply(Image.fromarray(pixels), (64, 64), np.random.default_rng(seed))
    assert view.max() == 255


def test_the_framing_follows_the_views_unless_it_is_given(photos):
    crops = kg.Augmentation(area=(0.4, 0.9))
    for options, framing in (
        ({}, "whole"),
        ({"framing": "centre"}, "centre"),
        ({"augmentation": crops}, "centre"),
        ({"augmentation": crops, "framing": "whole"}, "whole"),
    ):
        data = kg.load_dataset(photos / "test", **options)
        assert data.spec.framing == data.augmentation.framing == framing


@pytest.mark.parametrize("kind", ["model.tflite", "model.keras", "serving/1", "served"])
def test_every_interface_is_not_sure_of_junk_but_keeps_its_top_label(kind, bundle, plain, photos):
    with kg.serve(bundle, engine="builtin", port=0) as server:
        model = kg.open_model(server.url if kind == "served" else bundle / kind)
        junk = [model.predict(frame)[0] for frame in JUNK]
        real = [model.predict(photo)[0] for photo in photos.glob("test/*/*")]
    assert not any(best.sure for best in junk) and max(best.probability for best in junk) < 0.35
    assert np.mean([best.sure for best in real]) > 0.8
    if kind == "model.keras":
        unguarded = plain(np.stack([model.prepare(frame) for frame in JUNK])).numpy().argmax(1)
        assert [best.label for best in junk] == [model.labels[index] for index in unguarded]


def test_the_threshold_is_in_the_file_and_the_report_and_predict_says_so(bundle, tmp_path):
    stored = json.loads(zipfile.ZipFile(bundle / "model.tflite").read("spec.json"))
    report = json.loads((bundle / "report.json").read_text())
    assert stored["thresholds"] == report["thresholds"] == [pytest.approx(5 / 9)] * 3
    Image.fromarray(JUNK[2]).save(tmp_path / "white.png")
    assert "not sure" in command("predict", bundle, tmp_path).stdout
    assert command_json("predict", bundle, tmp_path)["sure"] is False


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, 4))
    marks = random.multinomial(1, SINGLE.activate(logits))
    assert SINGLE.fit_temperature(2.5 * logits, marks) == pytest.approx(2.5, rel=0.1)


def test_evaluate_says_which_photos_the_model_trained_on(bundle, photos):
    result = command_json("evaluate", bundle, bundle / "model.keras", photos / "train")
    assert (result["count"], result["trained_on"], result["unseen"]["count"]) == (120, 96, 24)
    assert "on 96 of them" in result["text"] and "ensemble of 2" in result["text"]
    for split in ("val", "validation"):
        held_out = kg.evaluate(bundle, photos, split=split)
        assert (held_out.count, held_out.learnt.sum()) == (24, 0)


@pytest.mark.usefixtures("_tiny")
def test_a_model_that_always_gives_one_answer_is_not_published(tmp_path, monkeypatch):
    write_classes(tmp_path / "data", 99, {"good": "red"})
    write_classes(tmp_path / "data", 3, {"faulty": "red"}, first_seed=500)
    recipe = kg.Recipe(epochs=2, balance_classes=False)
    with pytest.raises(kg.CheckError, match="always gives the same answer"):
        kg.run(tmp_path / "data", tmp_path / "out", weights=None, recipe=recipe, image_size=64)


def test_loose_photos_do_not_switch_the_accuracy_check_off(plain, photos, tmp_path, monkeypatch):
    folder = shutil.copytree(photos / "test", tmp_path / "data")
    for seed in range(200):
        draw("white", seed).save(folder / f"{seed}.jpg")
    report = kg.export(plain, tmp_path / "out", folder, quantization="float32", calibrate=False)
    assert report.accuracy.against_trained.labelled == report.accuracy.against_trained.count > 0
    assert "also chose the epoch and the model" in report.headlines()["Accuracy"]


def test_predictions_go_to_a_table_as_text(bundle, photos, tmp_path):
    shutil.copy(photos / "test/red/0.jpg", tmp_path / "=1+1;é.jpg")
    (tmp_path / "cut.jpg").touch()
    for _ in range(2):
        command("predict", bundle, ".", "--out", "rows.csv", cwd=tmp_path, ok=False)
    good, bad = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    assert (good["image"], good["label"], good["error"]) == ("'=1+1;é.jpg", "red", "")
    assert (bad["label"], bad["sure"], bad["error"]) == ("", "false", "the file is empty")
    assert [as_text(cell)[0] for cell in ("+1", " @x", "-2", "\tx", "x")] == [*"''''x"]
    (tmp_path / "mine.csv").write_text("image,label\n")
    assert (
        "exists"
        in command("predict", bundle, ".", "--out", "mine.csv", cwd=tmp_path, ok=False).stderr
    )


@pytest.mark.usefixtures("_tiny")
def test_several_labels_a_photo_from_a_spreadsheet_to_a_server(tmp_path):
    random, rows = np.random.default_rng(0), ["file,labels,split"]
    for index in range(260):
        image = Image.fromarray(random.integers(90, 150, (4, 4, 3), dtype=np.uint8)).resize(
            (96, 64)
        )
        present = [name for name in COLOURS if random.random() < 0.45]
        for name, x in zip(present, random.permutation([16, 48, 80]), strict=False):
            ImageDraw.Draw(image).circle((x, random.uniform(14, 50)), 13, COLOURS[name])
        image.save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png,{'|'.join(present)},{'test' if index < 40 else 'train'}")
    (sheet := tmp_path / "labels.csv").write_text("\n".join(rows))
    out = tmp_path / "out"
    report = kg.run(sheet, out, weights=None, epochs=8, batch_size=16, image_size=64)
    assert (report.task, len(report.thresholds), report.warnings) == ("multi-label", 3, [])
    result = command_json("evaluate", out, sheet)
    assert result["map"] == report.accuracy.exported.map > 0.97 and result["f1"] > 0.9

    name, labels, _ = next(row for row in rows[1:] if "|" in row).split(",")
    with kg.serve(out, engine="builtin", port=0) as server:
        for model in (out, server.url):
            line = command_json("predict", model, tmp_path / name, "--top", 1)
            assert line["sure"] and set(line["labels"]) == set(labels.split("|"))
            assert sum(each["probability"] for each in line["predictions"]) > 1.5


@pytest.mark.usefixtures("_tiny")
def test_an_earlier_bundle_starts_a_model_with_more_classes(photos, tmp_path):
    first = job.train(photos, tmp_path / "old", mirror=False)
    more = shutil.copytree(photos, tmp_path / "more")
    write_classes(more / "train", 20, {"amber": (240, 200, 0)}, first_seed=7000)
    second = kg.train(
        more, tmp_path / "new", weights=tmp_path / "old", epochs=1, learning_rate=1e-9
    )
    assert (second.settings["image_size"], second.settings["augmentation"]["flip"]) == (64, False)
    old, new = (run.model.get_layer("main").get_weights()[0] for run in (first, second))
    np.testing.assert_allclose(new, np.column_stack([new[:, 0].clip(-0.01, 0.01), old]), atol=1e-5)


def test_compare_finds_the_better_model_on_new_photos_only(bundle, photos, tmp_path):
    content = (bundle / "model.tflite").read_bytes()
    swapped = kg.Classifier(content, ["green", "blue", "red"])
    contest = kg.compare(swapped, bundle, photos)
    assert (contest.better, len(contest.old.wins), len(contest.new.wins)) == ("new", 0, 20)
    result = command_json("compare", bundle, bundle / "serving/1/model.tflite", photos / "train")
    assert (result["count"], result["left_out"]["trained_on"], result["noise"]) == (24, 96, True)
    assert result["new"]["size_mb"] == len(content) / 1e6 and result["old"]["latency_ms"] > 0
    assert "may be noise" in command("compare", bundle, bundle, photos).stdout
    fewer = kg.Classifier(content, ["blue", "green", "pink"])
    assert kg.compare(fewer, bundle, photos).left_out["unshared_class"] == 10


def test_no_photo_is_judged_by_a_classifier_that_saw_it():
    random = np.random.default_rng(0)
    marks = np.eye(2, dtype=np.int8)[random.integers(2, size=200)]
    answers = suspects.cross_validate(
        SINGLE, random.normal(size=(200, 900)), marks, np.arange(200) % 5
    )
    assert (answers.argmax(1) == marks.argmax(1)).mean() < 0.62


def test_suspects_lead_with_swapped_labels(real_data, real_weights, tmp_path):
    swapped = set()
    for kind, other in (("sunflowers", "roses"), ("roses", "sunflowers")):
        for index, path in enumerate(sorted(real_data.glob(f"flowers/train/{kind}/*"))[:400:10]):
            (folder := tmp_path / (kind if index % 20 else other)).mkdir(exist_ok=True)
            copy = shutil.copyfile(path, folder / path.name)
            swapped |= {(str(copy), other, kind)} if folder.name == other else set()
    found = command_json("check", tmp_path, "--suspects", "--weights", real_weights)["suspects"]
    assert len(swapped & {(row["image"], row["label"], row["likely"]) for row in found[:8]}) == 4
