"""Decides once whether an output folder is ours, and changes it whole or not at all.

A file is ours if a hidden record holds its hash. Anything else is the user's, and is never touched.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_googlenet.core import workspace
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike, file_digest, write_json
from keras_googlenet.core.labels import LABELS_FILE
from keras_googlenet.core.workspace import (
    KERAS_FILE,
    PAGE_FILE,
    REPORT_FILE,
    SAMPLES_FOLDER,
    SERVING_FOLDER,
    TFLITE_FILE,
    TRAINED_FILE,
    TRAINING_FOLDER,
)

STATE = ".keras-googlenet"
RECORD, JOURNAL, LOCK = (f"{STATE}/{name}" for name in ("written.json", "publishing.json", "lock"))
STAGED, PREVIOUS, STUDENTS = (f"{STATE}/{name}" for name in ("staged", "previous", "students"))
SAMPLES = (*(f"{n}-{kind}.png" for n in "123" for kind in ("photo", "input")), "expected.json")
EXPORTED_FILES = (
    *(f"{SAMPLES_FOLDER}/{name}" for name in SAMPLES),
    *(KERAS_FILE, LABELS_FILE, TFLITE_FILE, PAGE_FILE, REPORT_FILE),
)
# What `train` and `export` write. `run` does both.
TRAINS = (TRAINED_FILE, TRAINING_FOLDER)
EXPORTS = (TRAINED_FILE, SERVING_FOLDER, SAMPLES_FOLDER, *EXPORTED_FILES)
PARTS = (workspace.PARTS_FOLDER,)


@dataclasses.dataclass(frozen=True)
class Claim:
    """A folder that this process may write to. Files are made in `staging`, and then published."""

    folder: Path

    @property
    def staging(self) -> Path:
        (self.folder / STAGED).mkdir(exist_ok=True)
        return self.folder / STAGED

    def publish(self, names: Sequence[str]) -> None:
        """Moves staged files into place. If the last one does not get there, none stays."""
        folder, names = self.folder, [*self._displaced(names), *names]
        _record(folder, {name: self.staging / name for name in names})
        existed = {name: (folder / name).exists() for name in names}
        for name in names:
            for root in (folder, folder / PREVIOUS):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
            if existed[name]:
                shutil.copy2(folder / name, folder / PREVIOUS / name)
        try:
            write_json(folder / JOURNAL, existed)
            for name in names:
                (self.staging / name).replace(folder / name)
        finally:
            _undo_unfinished(folder)

    def _displaced(self, names: Sequence[str]) -> list[str]:
        """Stages a trained model that another replaces under a name of its own."""
        old, new = self.folder / TRAINED_FILE, self.staging / TRAINED_FILE
        if TRAINED_FILE not in names or not old.exists() or workspace.have_same_weights(old, new):
            return []
        name = f"{old.stem}-{workspace.weights_checksum(old):08x}{old.suffix}"
        if (self.folder / name).exists():
            return []
        shutil.copy2(old, self.staging / name)
        return [name]


@contextlib.contextmanager
def claim(out: PathLike, names: Sequence[str], data: PathLike | None = None) -> Iterator[Claim]:
    """Holds a folder for this process, which the system frees if the process dies.

    Args:
        out: The folder. It is made if need be.
        names: All that the job may write there.
        data: The job's data.

    Raises:
        UsageError: If the folder is in use, lies in the data, or holds others' files of `names`.
    """
    folder = Path(out)
    new = not folder.exists()
    if data is not None:
        _require_apart(folder, names, Path(data))
    try:
        released = _released_files(readable(folder))
        _require_ours(folder, names, released)
        (folder / STATE).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write to --out {folder}: {error.strerror}. Choose a folder that you can "
            "write to."
        ) from error
    with _lock(folder):
        _record(folder, released)
        _clear_scratch(folder)
        try:
            yield Claim(folder)
        finally:
            _clear_scratch(folder)
            if [path.name for path in folder.iterdir()] == [STATE]:  # A refused job leaves nothing.
                shutil.rmtree(folder if new else folder / STATE, ignore_errors=True)


def _clear_scratch(folder: Path) -> None:
    if not (folder / JOURNAL).exists():
        for name in (STAGED, PREVIOUS):
            shutil.rmtree(folder / name, ignore_errors=True)


def readable(folder: Path) -> Path:
    """Returns a bundle, less any export that was killed halfway. It refuses a newer format."""
    if (folder / JOURNAL).exists():
        with _lock(folder, wait_s=5):
            _undo_unfinished(folder)
    workspace.require_readable(folder)
    return folder


def _undo_unfinished(folder: Path) -> None:
    if not (folder / JOURNAL).exists():
        return
    existed = json.loads((folder / JOURNAL).read_bytes())
    # A folder may come from anyone, so its journal can name only what an export writes.
    ours = [n for n in existed if n in EXPORTS or Path(n).full_match("trained-*.keras")]
    if (folder / STAGED / [*existed][-1]).exists():
        for name in ours:
            if (folder / PREVIOUS / name).exists():
                (folder / PREVIOUS / name).replace(folder / name)
            elif not existed[name]:
                (folder / name).unlink(missing_ok=True)
    (folder / JOURNAL).unlink()
    shutil.rmtree(folder / PREVIOUS, ignore_errors=True)


@contextlib.contextmanager
def _lock(folder: Path, wait_s: float = 0) -> Iterator[None]:
    import filelock

    try:
        held = filelock.FileLock(folder / LOCK).acquire(wait_s)
    except filelock.Timeout as error:
        raise UsageError(
            f"Another run is using {folder}. Wait for it, or choose another --out."
        ) from error
    with held:
        yield


def _require_apart(folder: Path, names: Sequence[str], data: Path) -> None:
    if folder.resolve().is_relative_to(data.resolve()):  # It would turn into a class.
        raise UsageError(f"--out {folder} is inside the data folder {data}. Choose one outside it.")
    for name in names:
        if data.resolve().is_relative_to((folder / name).resolve()):
            raise UsageError(
                f"The results would go into {folder / name}, which holds the data. Choose "
                "another --out."
            )


def _require_ours(folder: Path, names: Sequence[str], released: dict[str, Path]) -> None:
    written = _read_record(folder)

    def is_ours(path: Path, name: str) -> bool:
        if name in (SAMPLES_FOLDER, *PARTS):  # These are judged by what is in them.
            return path.is_dir()
        if name == SERVING_FOLDER:
            versions = workspace.list_versions(path).values()
            return path.is_dir() and all(_is_archive(v / TFLITE_FILE) for v in versions)
        if name == TRAINING_FOLDER:
            empty = path.is_dir() and not any(path.glob("[!.]*"))
            return empty or workspace.is_versioned(path / workspace.SETTINGS_FILE)
        return name in released or (path.is_file() and file_digest(path) in written.get(name, ()))

    for name in names:
        if os.path.lexists(path := folder / name) and not is_ours(path, name):
            raise UsageError(
                f"This would replace or add to {path}, which keras-googlenet did not write or has "
                "been changed since. Move it away, or choose another --out."
            )


def _released_files(folder: Path) -> dict[str, Path]:
    """Returns our files in a folder with no record: format 1, or a copy without hidden files."""
    if (folder / RECORD).exists():
        return {}
    exported = workspace.is_versioned(folder / REPORT_FILE)
    paths = {name: folder / name for name in (TRAINED_FILE, *EXPORTED_FILES * exported)}
    labels = {file_digest(path) for path in folder.glob(f"{SERVING_FOLDER}/*/{LABELS_FILE}")}

    def looks_ours(name: str, path: Path) -> bool:
        if name in (TRAINED_FILE, KERAS_FILE, TFLITE_FILE):
            return _is_archive(path)
        if name == LABELS_FILE:
            return file_digest(path) in labels
        return name != PAGE_FILE or b"keras-googlenet report" in path.read_bytes()

    return {name: path for name, path in paths.items() if path.is_file() and looks_ours(name, path)}


def _is_archive(path: Path) -> bool:
    """Tells whether a model has labels inside it, as all of ours do."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, LABELS_FILE).exists()


def _read_record(folder: Path) -> dict[str, list[str]]:
    return json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).exists() else {}


def _record(folder: Path, files: dict[str, Path]) -> None:
    written = _read_record(folder)
    for name, path in files.items():
        if path.is_file():
            written[name] = sorted({*written.get(name, ()), file_digest(path)})
    write_json(folder / RECORD, written)
