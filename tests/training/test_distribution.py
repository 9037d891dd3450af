import json
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from keras_googlenet.training.records import read_history
from tests.support import ISOLATED, ROOT
from tests.training.job import start

SET_INTERFACE_FLAGS, UP = 0x8914, 1


@pytest.mark.slow
def test_mirrored_devices_train_together(photos, tmp_path):
    process = start(photos, tmp_path, TEST_DEVICES="2")
    assert float(process.communicate(timeout=300)[0].split()[1]) > 0.9


@pytest.mark.slow
def test_two_workers_stay_equal_and_resume_after_one_is_killed(photos, tmp_path):
    if sys.platform != "linux" or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace")
    # TensorFlow's workers listen on every interface.
    words = [*ISOLATED, sys.executable, "-m", "tests.training.test_distribution", photos, tmp_path]
    assert subprocess.run(words, cwd=ROOT, timeout=600).returncode == 0
    assert (tmp_path / "trained.keras").exists()


def kill_one_worker_and_resume(photos, out):
    cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
    configs = [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in (0, 1)
    ]
    workers = [
        start(photos, out, "none", TF_CONFIG=configs[0]),
        start(photos, out, "kill", TF_CONFIG=configs[1]),
    ]
    try:
        assert workers[1].wait(240) == -signal.SIGKILL
        assert workers[0].wait(240) != 0
        before = read_history(out / "training")
        assert len(before) == 2
        workers = [start(photos, out, TF_CONFIG=config) for config in configs]
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    assert outputs[0] == outputs[1]  # The sum of the trainable weights, and the accuracy.
    assert float(outputs[0].split()[1]) > 0.9
    history = read_history(out / "training")
    assert (history[:2], len(history)) == (before, 4)


if __name__ == "__main__":
    import fcntl

    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))
    kill_one_worker_and_resume(*map(Path, sys.argv[1:]))
