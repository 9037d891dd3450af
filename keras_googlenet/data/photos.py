"""A photo in a data set, held as a path or as a place in a scratch file."""

import dataclasses
import tempfile
import threading
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple


class Spool:
    """An append-only scratch file. It has no name, so not even `kill -9` leaves it behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> Blob:
        with self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(content)
        return Blob(self, offset, len(content))

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)


@dataclasses.dataclass(frozen=True, slots=True)
class Blob:
    spool: Spool
    offset: int
    length: int

    def read(self) -> bytes:
        return self.spool.read(self.offset, self.length)


class Box(NamedTuple):
    """One object. In a `Photo`, its corners are shares of the upright photo's width and height.

    Attributes:
        ignored: Finding it and missing it count neither way.
        crowd: It holds many objects, so any box inside it is ignored.
    """

    label: str
    left: float
    top: float
    right: float
    bottom: float
    ignored: bool = False
    crowd: bool = False

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.right, self.bottom


@dataclasses.dataclass(frozen=True, slots=True)
class Photo:
    """One example.

    Attributes:
        name: Its path, or its place in a TFDS split.
        labels: Its classes' names, or None if nobody has labelled it. Empty if none applies.
        blob: Its encoded bytes, if it is not a file.
        digest: A hash of its pixels, once it has been inspected.
        group: Shared by photos of one scene. In a listing it is the CSV file's `group`, if any.
            Once inspected, it names the connected set of those, exact copies and near copies.
        boxes: Its objects, in a set that is labelled with boxes.
    """

    name: str
    labels: tuple[str, ...] | None
    blob: Blob | None = None
    digest: bytes = b""
    group: Hashable = None
    boxes: tuple[Box, ...] | None = None

    @property
    def source(self) -> str | bytes:
        return self.blob.read() if self.blob else self.name


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something wrong with the data, and what was done about it. `docs/data.md` lists the kinds.

    Attributes:
        subjects: The classes if the kind ends in `_class`, or else the files.
    """

    kind: str
    subjects: tuple[str, ...]
    detail: str


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a data source holds, before any photo is decoded.

    Attributes:
        splits: The photos under `train`, `validation` and `test`, for the splits that exist.
        classes: The training classes in output order, empty ones included.
        root: The data folder or the CSV file's folder, as an absolute path. None for TFDS.
        findings: What reading the labels has shown.
    """

    origin: str
    splits: dict[str, list[Photo]]
    classes: tuple[str, ...]
    root: Path | None = None
    findings: tuple[Finding, ...] = ()
