"""A photo in a data set, held as a path or as a place in a scratch file."""

import dataclasses
import tempfile
import threading
import weakref
from collections.abc import Hashable
from pathlib import Path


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
    """

    name: str
    labels: tuple[str, ...] | None
    blob: Blob | None = None
    digest: bytes = b""
    group: Hashable = None

    @property
    def source(self) -> str | bytes:
        return self.blob.read() if self.blob else self.name


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a data source holds, before any photo is decoded.

    Attributes:
        splits: The photos under `train`, `validation` and `test`, for the splits that exist.
        classes: The training classes in output order, empty ones included.
        root: The data folder or the CSV file's folder, as an absolute path. None for TFDS.
    """

    origin: str
    splits: dict[str, list[Photo]]
    classes: tuple[str, ...]
    root: Path | None = None
