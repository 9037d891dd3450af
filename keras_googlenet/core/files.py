"""Writes files so that a crash or a full disk never leaves half of one."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Buffer, Iterator
from pathlib import Path

type PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden path to write to, which becomes `path` once the block has ended well."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", "utf-8")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def name_for(description: str, *contents: Buffer) -> str:
    """Returns a short name for a file that is made from these, and from nothing else."""
    digest = hashlib.sha256(description.encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """Gives TensorFlow a way to a folder. It reads `[` as a pattern, and takes only UTF-8."""
    if not re.search(r"[][*?\ud800-\udfff]", str(folder.absolute())):
        yield folder.absolute()
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "folder")).symlink_to(folder.absolute(), target_is_directory=True)
        yield link
