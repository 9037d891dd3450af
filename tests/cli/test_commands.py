import json
import shutil
import subprocess
import sys

import pytest

import keras_googlenet as kg
from tests.support import command, command_json, write_classes


def test_run_end_to_end(photos, tmp_path):
    out = tmp_path / "my out"
    words = [
        "--out",
        out,
        "--weights",
        "none",
        "--image-size",
        64,
        "--no-mirror",
        "--width",
        0.125,
        "--epochs",
        8,
        "--batch-size",
        16,
    ]
    result = command("run", photos, *words, "--json")
    report = json.loads(result.stdout)
    assert report["accuracy"]["exported"]["top1"] > 0.8
    assert len(report["training"]["history"]) == 8
    assert "Epoch 8/8" in result.stderr
    assert not any(
        word in result.stderr.lower() for word in ("tensorflow", "warning", "xnnpack", "cuda")
    )
    assert not list(out.glob("trained-*"))
    assert not report["training"]["settings"]["augmentation"]["flip"]
    again = command("train", photos, *words)
    assert "finished already" in again.stderr and f"'{out}'" in again.stdout
    other = kg.export(out, tmp_path / "other", quantization="float16")
    assert other.training.history == report["training"]["history"]
    assert not other.settings.mirror and (report["task"], report["framing"]) == (
        "classification",
        "whole",
    )


def test_summary_of_the_papers_network():
    summary = command_json("summary")
    assert (summary["weights"], summary["macs"], summary["within_budget"]) == (
        6_983_576,
        1_498_677_248,
        True,
    )


def test_a_tflite_runs_without_importing_tensorflow(bundle, photos):
    outputs = {}
    for words in (
        ["predict", bundle, photos / "test/red"],
        ["evaluate", bundle, photos],
        ["benchmark", bundle, "--threads", 1, 2],
        ["summary", bundle],
        ["check", photos],
    ):
        result = command(*words, "--json", python=["-X", "importtime"])
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "numpy" in imported and not {"tensorflow", "keras"} & imported
        outputs[words[0]] = [json.loads(line) for line in result.stdout.splitlines()]
        assert command(*words).stdout
    assert [line["predictions"][0]["label"] for line in outputs["predict"]] == ["red"] * 10
    assert outputs["evaluate"][0]["count"] == outputs["check"][0]["splits"]["test"] == 30
    rows = outputs["benchmark"][0]["results"]
    assert [row["threads"] for row in rows] == [1, 2]
    assert all(
        0 < row["p50_ms"] <= row["p95_ms"] and row["load_ms"] > 0 and row["peak_memory_mb"] > 0
        for row in rows
    )


def test_importing_changes_nothing_global():
    code = (
        "import os, sys; before = dict(os.environ); import keras_googlenet;"
        "assert os.environ == before and 'numpy' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_bad_photo_is_named_and_the_others_are_classified(bundle, tmp_path):
    write_classes(tmp_path, 1)
    (tmp_path / "red/cut.jpg").write_bytes(b"")
    result = command("predict", bundle, tmp_path, ok=False)
    assert len(result.stdout.splitlines()) == 3 and "cut.jpg: the file is empty" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict missing photo.jpg", "No model at missing"),
        ("predict empty.tflite photo.jpg", "damaged"),
        ("predict cut.tflite photo.jpg", "damaged"),
        ("predict photo.jpg photo.jpg", "not a model"),
        ("predict newer photo.jpg", "Upgrade"),
        ("predict newer photo.jpg --dense", "Upgrade"),
        ("predict tail.tflite photo.jpg", "cut off"),
        ("predict good photo.jpg --explain --out photo.jpg", "is a file"),
        ("evaluate newer .", "Upgrade"),
        ("benchmark newer", "Upgrade"),
        ("summary newer", "Upgrade"),
        ("serve newer", "Upgrade"),
        ("serve missing", "holds no export"),
        ("serve good --port 99999 --engine builtin", "port"),
        ("check missing", "not a folder"),
        ("export newer --out x", "Upgrade"),
        ("predict good missing.jpg", "No such file"),
        ("predict good photo.jpg --labels missing.txt", "missing.txt"),
        ("predict good photo.jpg --top 0", "--top"),
        ("predict good photo.jpg --out rows.txt", ".csv"),
        ("predict good photo.jpg --pixel-range 1 0", "LOW HIGH"),
        ("evaluate good newer --split val", "no labelled photos"),
        ("evaluate good missing", "not a folder"),
        ("evaluate good .", "match no single class"),
        ("benchmark cut.tflite", "damaged"),
        ("benchmark good --threads 0", "--threads"),
        ("summary cut.tflite", "damaged"),
        ("run . --out x --max-macs nan", "--max-macs"),
        ("run . --out x --epochs 0", "--epochs"),
        ("run . --out x --recipe best", "--recipe"),
        ("run . --out x --epochs many", "invalid int"),
        ("export cut.keras --out x", "damaged"),
        ("export good --out photo.jpg/x", "Cannot write"),
    ],
)
def test_a_mistake_gets_one_line(words, message, bundle, photos, tmp_path):
    (tmp_path / "good").symlink_to(bundle)
    shutil.copy(photos / "test/red/0.jpg", tmp_path / "photo.jpg")
    (tmp_path / "empty.tflite").touch()
    for kind in ("tflite", "keras"):
        (tmp_path / f"cut.{kind}").write_bytes((bundle / f"model.{kind}").read_bytes()[:9000])
    (tmp_path / "tail.tflite").write_bytes((bundle / "model.tflite").read_bytes()[:-30])
    write_classes(tmp_path, 1, {"newer": "red"})
    (tmp_path / "newer/model.keras").symlink_to(bundle / "model.keras")
    (tmp_path / "newer/report.json").write_text('{"format_version": 99}')
    result = command(*words.split(), ok=False, cwd=tmp_path)
    assert result.stdout == "" and len(result.stderr.splitlines()) == 1
    assert message in result.stderr


@pytest.mark.slow
def test_demo(tmp_path):
    assert command_json("demo", "--out", tmp_path)["accuracy"]["exported"]["top1"] >= 0.97


@pytest.mark.slow
def test_fine_tuning_on_real_photos(real_data, real_weights, tmp_path):
    report = command_json(
        "run", real_data / "insects", "--weights", real_weights, "--out", tmp_path
    )
    assert report["accuracy"]["exported"]["top1"] >= 0.9
    assert report["model"]["macs"] <= 1.5e9
