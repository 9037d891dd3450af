"""Keeps a model's spec in its file. A `.keras` is a zip archive, and a `.tflite` ends in one."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from keras_googlenet.core.labels import LABELS_FILE, format_labels, parse_labels
from keras_googlenet.core.spec import SPEC_FILE, ModelSpec, stored_spec

SEEN_FILE = "seen.bin"
# Makes a classifier's file a whole R-CNN.
REGIONS_FILE = "rcnn.json"
MEMBERS = (LABELS_FILE, SPEC_FILE, SEEN_FILE)
DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, OSError, RuntimeError)


def spec_files(spec: ModelSpec) -> dict[str, bytes]:
    files = {LABELS_FILE: format_labels(spec.labels), SPEC_FILE: spec.to_json()}
    return files if spec.seen is None else files | {SEEN_FILE: spec.seen}


def append_spec(file: Path | BinaryIO, spec: ModelSpec) -> None:
    with zipfile.ZipFile(file, "a") as archive:
        for name, content in spec_files(spec).items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_spec(file: Path | BinaryIO, origin: object) -> ModelSpec | None:
    """Returns None for a file that has no labels, or whose archive is broken."""
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():  # A damaged name would pass for format 1.
                archive.open(member).close()
            files = {n: archive.read(n) for n in archive.namelist() if n in MEMBERS}
    except DAMAGE:
        return None
    return spec_from(files, origin)


def read_member(content: bytes, name: str) -> bytes | None:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return archive.read(name)
    except DAMAGE:
        return None


def spec_from(files: dict[str, bytes], origin: object) -> ModelSpec | None:
    if LABELS_FILE not in files:
        return None
    spec = stored_spec(parse_labels(files[LABELS_FILE], origin), files.get(SPEC_FILE), origin)
    return spec.replace(seen=files.get(SEEN_FILE))
