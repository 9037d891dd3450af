"""Runs each page's commands in a shell, from the top, in a folder with the files that they name."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import keras
import pytest
import urllib3

from keras_googlenet.bundle.demo import write_shapes
from tests.devices.test_android import GPU, phone  # noqa: F401
from tests.manual.test_pages import PAGES
from tests.support import COLOURS, ROOT, draw, install_program, write_classes

# The rest of a page's shell is installing, which `.ci/run` does.
COMMAND = r"^ *((?:keras-googlenet|curl|\{ printf) (?:.*[\\|]\n)*.*)"
# Those of the benchmarks take hours, on data sets that are not here.
MANUAL = {
    page.name: commands
    for page in PAGES
    if page.name != "benchmarks.md"
    and (commands := re.findall(COMMAND, page.read_text(), re.MULTILINE))
}
EARLIER_BUNDLES = r"(?<!--out) (result|small|one|two)/"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@pytest.fixture
def desk(phone, photos, bundle, real_weights, monkeypatch):  # noqa: F811
    """Makes the files, and returns what must change in a command for it to stay on this machine."""
    monkeypatch.chdir(phone)
    shutil.copytree(photos, "photos")
    write_classes(phone / "more-photos", 30, first_seed=200)
    shutil.copytree("more-photos/red", "unlabelled")
    write_shapes(phone / "boxes", 60)
    rows = [
        f"{path.relative_to(photos)},{path.parent.name}" + "|warm" * (path.parent.name == "red")
        for path in sorted(photos.glob("train/*/*.jpg"))
    ]
    (phone / "photos/labels.csv").write_text("\n".join(["file,label", *rows]))
    for name in ("cat.jpg", "photo.jpg"):
        draw(COLOURS["red"], 0).save(name)
    (phone / "labels.txt").write_text("\n".join(COLOURS))
    shutil.copy(bundle / "trained.keras", "mine.keras")
    pooled = [keras.Input((64, 64, 3)), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([*pooled, keras.layers.Dense(3, "softmax")]).save("keras_model.h5")

    install_program(monkeypatch, phone, "keras-googlenet", ROOT / "tests/manual/program.py")
    server = ROOT / "tests/serving/model_server.py"
    install_program(monkeypatch, phone, "tensorflow_model_server", server)
    ports = {port: free_port() for port in ("8500", "8501")}
    settings = {f"PORT_{usual}": port for usual, port in ports.items()} | {
        "PYTHONPATH": ROOT,
        "WEIGHTS": real_weights,
        "ATTACHED": "R58M\tdevice",
        "THEN": f"echo '{GPU.format(72)}'",
        "no_proxy": "*",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    return ports | {"0.0.0.0": "127.0.0.1", "/data/imagenet": "photos", "/shared/": ""}


@contextlib.contextmanager
def left_running(line):
    """Starts a command that lasts until Ctrl-C, and checks that its address answers."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(line, shell=True, start_new_session=True, **pipes) as process:
        try:
            found = (re.search(r"http://127\S+", said) for said in process.stdout)
            assert urllib3.request("GET", next(filter(None, found))[0]).status == 200
            yield
        finally:
            os.killpg(process.pid, signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize("page", MANUAL)
def test_every_command_runs(page, desk, bundle):
    with contextlib.ExitStack() as servers:
        for line in MANUAL[page]:
            line = re.sub("|".join(map(re.escape, desk)), lambda found: desk[found[0]], line)
            for name in re.findall(EARLIER_BUNDLES, line):
                if not Path(name).exists():
                    shutil.copytree(bundle, name)
            if re.search(r"googlenet serve|--device browser", line):
                servers.enter_context(left_running(line))
                continue
            done = subprocess.run(line, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            assert '{"error"' not in done.stdout, line
