"""Runs commands on one Android phone, and says what is wrong when it cannot."""

import dataclasses
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from keras_googlenet.core.errors import UsageError

TIMEOUT_S = 600
STATES = {
    "unauthorized": 'has not authorised this computer. Unlock it and accept "Allow USB debugging".',
    "offline": "is offline. Unplug it and plug it in again.",
    "no": "cannot be opened by this user. Add a udev rule for it, or join the plugdev group.",
}


class DisconnectedError(UsageError):
    """The phone went away in the middle of a command."""


@dataclasses.dataclass(frozen=True)
class Phone:
    serial: str

    @classmethod
    def find(cls, serial: str | None) -> Phone:
        """Returns the phone with this serial, or with `ANDROID_SERIAL`'s, or the only one."""
        if not shutil.which("adb"):
            raise UsageError(
                "adb is not on PATH. Install Android's platform tools, or use --device browser."
            )
        if serial is None:
            serial = os.environ.get("ANDROID_SERIAL") or None
        phones = _attached()
        listed = ", ".join(phones) or "none"
        if serial is not None and serial not in phones:
            raise UsageError(f"No phone has the serial {serial!r}. Attached: {listed}.")
        if not phones:
            raise UsageError("No phone is attached. Plug one in, with USB debugging turned on.")
        if serial is None and len(phones) > 1:
            raise UsageError(f"Several phones are attached: {listed}. Choose one with --serial.")
        serial = serial or next(iter(phones))
        if (state := phones[serial]) != "device":
            reason = STATES.get(state, f"is in {state} mode. Start Android on it.")
            raise UsageError(f"The phone {serial} {reason}")
        return cls(serial)

    def shell(self, *words: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        # adb joins its arguments, and the phone's shell splits them again.
        return self._run("shell", shlex.join(words), check=check)

    def read_property(self, name: str) -> str:
        return self.shell("getprop", name).stdout.strip()

    def push(self, source: Path, target: str) -> None:
        self._run("push", str(source.absolute()), target)

    def pull(self, source: str, target: Path) -> None:
        self._run("pull", source, str(target.absolute()))

    def _run(self, *words: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        result = _adb("-s", self.serial, *words)
        if result.returncode and _attached().get(self.serial) != "device":
            raise DisconnectedError(
                f"The phone {self.serial} was disconnected. Check its cable, and try again."
            )
        if result.returncode and check:
            raise UsageError(f"adb {words[0]} failed: {last_lines(result.stdout)}")
        return result


def last_lines(output: str) -> str:
    return " ".join(output.strip().splitlines()[-3:])[-400:]


def _attached() -> dict[str, str]:
    result = _adb("devices")
    if result.returncode:
        raise UsageError(f"adb cannot list the phones: {last_lines(result.stdout)}")
    return dict(re.findall(r"^(.+?)\t(\S+)", result.stdout, re.MULTILINE))


def _adb(*words: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["adb", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_S,
        )
    except subprocess.TimeoutExpired as error:
        raise UsageError(f"adb gave no answer in {TIMEOUT_S} s. Unplug the phone.") from error
