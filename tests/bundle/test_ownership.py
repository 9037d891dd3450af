import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import keras_googlenet as kg
from keras_googlenet.cli.main import _explain
from keras_googlenet.cli.output import command_line
from keras_googlenet.core import ownership
from tests.bundle.test_export import contents
from tests.support import command, write_classes

NAMES = [ownership.TRAINED_FILE, *ownership.EXPORTED_FILES, "serving/2"]
# Publishes a second version, and dies without any clean-up at the nth rename.
KILLED = """
import os, pathlib, sys
from tests.bundle.test_ownership import publish
replace, left = pathlib.Path.replace, iter(range(int(sys.argv[2])))
pathlib.Path.replace = lambda *both: os._exit(9) if next(left, None) is None else replace(*both)
publish(pathlib.Path(sys.argv[1]))
"""


def publish(folder):
    with ownership.claim(folder, ownership.EXPORTS) as claim:
        for name in NAMES:
            (path := claim.staging / name).parent.mkdir(exist_ok=True)
            if name == "serving/2":
                shutil.copytree(folder / "serving/1", path)
            else:
                path.write_text('{"format_version": 2}')
        claim.publish(NAMES)


@pytest.mark.parametrize(
    "name",
    ["serving/1/saved_model.pb", "training/notes.txt", *NAMES[:-1], "samples", "serving"],
)
def test_a_users_file_stops_the_job_before_any_work(name, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(kg.UsageError, match=r"did not write|not written by"):
        kg.run("no such data", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [Path(name).parts[0]]
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("name", ["labels.txt", "report.html", "model.keras"])
@pytest.mark.parametrize("recorded", [True, False])
def test_a_users_file_inside_a_bundle_is_not_replaced(name, recorded, bundle, tmp_path):
    out = shutil.copytree(bundle, tmp_path / "out")
    if not recorded:
        shutil.rmtree(out / ownership.STATE)
    (out / name).write_text("mine")
    with pytest.raises(kg.UsageError, match=name):
        kg.export(bundle, out, quantization="float32")
    assert (out / name).read_text() == "mine"


def test_results_never_go_into_the_data(tmp_path):
    before = contents(write_classes(tmp_path / "training", 3))
    with pytest.raises(kg.UsageError, match="holds the data"):
        kg.train(tmp_path / "training", tmp_path, weights=None)
    assert contents(tmp_path / "training") == before


def test_a_fault_at_any_step_of_publishing_changes_nothing(bundle, tmp_path, monkeypatch):
    out, before = shutil.copytree(bundle, tmp_path / "out"), contents(bundle)
    calls, step = [], 0

    def failing(function):
        def call(*arguments):
            calls.append(arguments)
            if len(calls) == step:
                raise OSError("fault")
            return function(*arguments)

        return call

    monkeypatch.setattr(Path, "replace", failing(Path.replace))
    monkeypatch.setattr(shutil, "copy2", failing(shutil.copy2))
    for step in range(1, 99):  # noqa: B007
        calls.clear()
        try:
            publish(out)
            break
        except OSError:
            assert contents(out) == before
    assert step > 2 * len(NAMES) and (out / "serving/2").is_dir()
    assert [path.read_bytes() for path in out.glob("trained-*")] == [before["trained.keras"]]


@pytest.mark.parametrize(
    "renames", [9, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, len(NAMES) + 3))]
)
def test_a_kill_while_publishing_is_undone_by_the_next_reader(renames, bundle, tmp_path):
    out = shutil.copytree(bundle, tmp_path / "out")
    assert subprocess.run([sys.executable, "-c", KILLED, out, str(renames)]).returncode == 9
    assert kg.Classifier(out).content == (bundle / "model.tflite").read_bytes()
    assert contents(out) == contents(bundle)


def test_a_second_process_is_turned_away(tmp_path):
    code = f"import sys, {ownership.__name__} as o; o.claim(sys.argv[1], ()).__enter__()"
    words = [sys.executable, "-c", code, tmp_path]
    with ownership.claim(tmp_path, ()):
        assert "Another run" in subprocess.run(words, capture_output=True, text=True).stderr
    assert subprocess.run(words).returncode == 0


@pytest.mark.slow
def test_any_name_works_as_out_and_in_the_printed_commands(photos, tmp_path):
    name = os.fsdecode(b"-r [v2] \xe9*")
    small = ["--weights", "none", "--model", "vgg-a", "--width", 0.05, "--image-size", 64]
    words = [f"--out={name}", *small, "--epochs", 3, "--batch-size", 16]
    printed = command("run", photos, *words, cwd=tmp_path).stdout
    assert list((tmp_path / name).glob("training/tensorboard/*/events*"))
    line = next(line for line in printed.splitlines() if " predict " in line)
    line = line.replace("keras-googlenet", f"{shlex.quote(sys.executable)} -m keras_googlenet")
    line = line.replace("PHOTO", shlex.quote(str(photos / "test/red/0.jpg")))
    assert b"red" in subprocess.check_output(["bash", "-c", line], cwd=tmp_path)
    assert kg.open_model(tmp_path / name / "serving/1").labels == ("blue", "green", "red")
    assert command_line("serve", Path("-r")) == "keras-googlenet serve ./-r"


def test_running_out_of_memory_gets_a_message():
    import numpy as np
    import tensorflow as tf

    for allocate in (np.ones, tf.ones):
        with pytest.raises((MemoryError, tf.errors.ResourceExhaustedError)) as caught:
            allocate(2**55)
        assert _explain(caught.value).startswith("Out of memory")
