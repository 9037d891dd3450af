"""Finds the file that a cell of a CSV file means."""

import collections
import functools
import os
import re
import urllib.parse
from pathlib import Path

from keras_googlenet.core.labels import normalize
from keras_googlenet.data.folders import PHOTO_ENDINGS, SPLITS, find_photos

# Label Studio puts eight hex digits before an upload's name, and serves local files by a query.
UPLOAD = re.compile(r"(?:.*/)?data/upload/(?:\d+/)?((?:[0-9a-f]{8}-)?(.+))")
LOCAL_FILE = re.compile(r".*data/local-files/\?d=(.+)")


class Locator:
    """Looks for a path from a folder, and failing that for a photo of that name below it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, written: str, split: str) -> list[str]:
        """Returns the file, or each that fits equally well, or else the path that is missing."""
        text = written.replace("\\", "/")
        exact = os.path.normpath(self._folder / text)
        if os.path.isfile(exact):  # noqa: PTH113  It never raises, whatever the cell holds.
            return [exact]
        if local := LOCAL_FILE.fullmatch(text):
            text = "/" + urllib.parse.unquote(local[1])
        if upload := UPLOAD.fullmatch(text):
            tails = [urllib.parse.unquote(name) for name in upload.groups()]
        elif re.match(r"/|\w+:/", text):
            # Another machine's path must end in a whole path from here, so that a missing
            # cats/1.jpg is not taken for dogs/1.jpg.
            tails = [f"./{tail}" for tail in _tails(text)]
        else:
            tails = [f"./{text}", text]
        for tail in tails:
            if found := self._by_tail.get(plain_name(tail)):
                # Competitions number their training and test photos alike.
                return [path for path in found if split in self._splits(path)] or found
        return [exact]

    @functools.cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        paths = collections.defaultdict(list)
        for path in find_photos(self._folder):
            for tail in _tails(f"./{path.relative_to(self._folder).as_posix()}"):
                paths[plain_name(tail)].append(str(path))
                if path.suffix.lower() in PHOTO_ENDINGS:
                    paths[plain_name(tail.removesuffix(path.suffix))].append(str(path))
        return paths

    def _splits(self, path: str) -> set[str | None]:
        words = re.split(r"[\W_]+", str(Path(path).parent.relative_to(self._folder)).lower())
        return {SPLITS.get(word) for word in words}


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def plain_name(name: str) -> str:
    """Windows ignores letter case, and macOS stores accents apart."""
    return normalize(name).casefold()
