import contextlib
import hashlib
import math
import shutil
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

import keras_googlenet as kg
from keras_googlenet.devices import program
from keras_googlenet.serving import hosting
from tests.support import ROOT, command, install_program


def floats(**fields):
    return b"".join(
        struct.pack("<Bf", int(key[1:]) << 3 | 5, value) for key, value in fields.items()
    )


LATENCY = floats(f1=9.0, f5=7.5, f6=7.0, f7=11.25, f8=40.0)
MEMORY = b"\x08\x05\x10\x80\x08" + floats(f3=20.0)
RESULT = b"\x0a\x01x" + bytes([0x12, len(LATENCY)]) + LATENCY + bytes([0x1A, len(MEMORY)]) + MEMORY
PROGRAM = """#!/bin/sh
echo "$@" >> "$PHONE/calls"
for word; do case $word in
  --graph=*) test -s "${word#*=}" || exit 3;;
  --result_file_path=*) cp "$PHONE/result.pb" "${word#*=}";;
esac; done
eval "$THEN"
"""
GPU = "Replacing {} out of 72 node(s) with delegate (LITERT_CL) node, yielding 1 partitions."
CPU = "Replacing 70 out of 72 node(s) with delegate (TfLiteXNNPackDelegate) node."


@pytest.fixture
def phone(tmp_path, monkeypatch):
    install_program(monkeypatch, tmp_path, "adb", ROOT / "tests/devices/adb.py", "-S")
    settings = {"PHONE": tmp_path, "ATTACHED": "A1\tdevice", "ABIS": "arm64-v8a", "THEN": ""}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)
    (tmp_path / "result.pb").write_bytes(RESULT)
    (tmp_path / "it's a program").write_text(PROGRAM)
    return tmp_path


def benchmark(bundle, phone, **options):
    binary = phone / "it's a program"
    return kg.benchmark(bundle, [2], device="android", benchmark_binary=binary, **options)


def test_several_models_give_one_table_and_leave_nothing(bundle, phone):
    odd = shutil.copy(bundle / "model.tflite", phone / "a \"b\" $(touch proof) 'c'.tflite")
    flags = ["--device", "android", "--benchmark-binary", phone / "it's a program"]
    lines = command("benchmark", bundle, odd, *flags, "--threads", 4, cwd=phone).stdout.splitlines()
    assert lines[2].startswith(str(odd))
    assert lines[2].split()[-8:-2] == ["cpu", "4", "7.50", "11.25", "40.00", "20.97"]
    assert lines[-1] == "On Google Pixel 8, Android 15"
    assert (phone / "calls").read_text().count("--num_threads=4") == 2
    assert not list((phone / "tmp").iterdir()) and not (phone / "proof").exists()


@pytest.mark.parametrize(
    ("log", "said"),
    [
        (GPU.format(72), "gpu"),
        (GPU.format(70), "gpu (70 of 72 ops)"),
        ("Explicitly applied GPU delegate, and the graph is partially executed", "gpu (in part)"),
    ],
)
def test_the_result_says_what_ran_the_model(log, said, bundle, phone, monkeypatch):
    monkeypatch.setenv("THEN", f"echo '{log}'")
    monkeypatch.setenv("ATTACHED", "A1\tunauthorized\nB2\tdevice")
    assert benchmark(bundle, phone, delegate="gpu", serial="B2")[0].delegate == said
    assert "--use_gpu=true" in (phone / "calls").read_text()


def test_the_npus_share_is_counted_before_its_operators_are_merged():
    compiled = "Partitioned subgraph<0>, selected {} ops, from a total of 72 ops.\n"
    merged = "Replacing 1 out of {} node(s) with delegate (DispatchDelegate) node."
    for log, said in {
        compiled.format(72) + merged.format(1): "npu",
        compiled.format(70) + merged.format(3): "npu (70 of 72 ops)",
        merged.format(1): "npu",
        merged.format(3): "npu (share unknown)",
    }.items():
        assert program.describe_delegation("npu", log) == said
    for log in (compiled.format(2) + merged.format(71), compiled.format(72) + CPU):
        with pytest.raises(kg.UsageError, match="fell back"):
            program.describe_delegation("npu", log)


@pytest.mark.parametrize(
    ("setting", "value", "options", "message"),
    [
        ("PATH", "", {}, "adb is not on PATH"),
        ("ATTACHED", "", {}, "No phone is attached"),
        ("ATTACHED", "A1\tdevice\nB2\tdevice", {}, "Several phones.*A1, B2.*--serial"),
        ("ATTACHED", "A1\tdevice", {"serial": "B2"}, "No phone has the serial"),
        ("ANDROID_SERIAL", "B2", {}, "No phone has the serial"),
        ("ATTACHED", "A1\tunauthorized", {}, "Allow USB debugging"),
        ("ATTACHED", "A1\tno permissions (missing udev rules?)", {}, "udev"),
        ("THEN", "touch $PHONE/unplugged; exit 255", {}, "disconnected.*is left on it"),
        ("THEN", "echo 'WARN: Unconsumed cmdline flags: --use_npu=true'", {}, "ignored --use_npu"),
        ("THEN", "echo 'ERROR: no memory'; exit 1", {}, "failed on the phone: ERROR: no memory"),
        ("THEN", f"echo '{CPU}'", {"delegate": "gpu"}, "GPU.*fell back to the CPU"),
        ("THEN", f"echo '{GPU.format(3)}'", {"delegate": "gpu"}, "fell back"),
        ("THEN", "", {"delegate": "npu"}, "NPU.*fell back"),
    ],
)
def test_each_failure_has_its_message(setting, value, options, message, bundle, phone, monkeypatch):
    monkeypatch.setenv(setting, value)
    with pytest.raises(kg.UsageError, match=message):
        benchmark(bundle, phone, **options)
    assert "disconnected" in message or not list(phone.glob("tmp/*"))


def test_a_program_for_another_processor_is_refused(bundle, phone):
    (phone / "it's a program").write_bytes(b"\x7fELF".ljust(18, b"\0") + b"\x3e\0")
    with pytest.raises(kg.UsageError, match="ABI x86_64, and this phone has arm64-v8a"):
        benchmark(bundle, phone)


def test_the_download_is_checked_and_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(program.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    with hosting.listen("127.0.0.1", 0) as listener, hosting.hosted(Response(b"ours"), listener):
        monkeypatch.setattr(program, "URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(kg.UsageError, match="--benchmark-binary"):
            program.download()
        monkeypatch.setattr(program, "SHA256", hashlib.sha256(b"ours").hexdigest())
        program.download()
    assert program.download().read_bytes() == b"ours"


@given(st.integers(0, len(RESULT)), st.binary(max_size=6), st.booleans())
def test_a_damaged_result_gives_sound_figures_or_a_message(at, junk, cut):
    with contextlib.suppress(kg.UsageError):
        figures = program.read_result(RESULT[:at] + junk + RESULT[at + len(junk) :] * (not cut))
        assert all(value is None or 0 < value < math.inf for value in figures.values())
