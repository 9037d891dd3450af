"""The files of a box set: how they are read, which photo each one means, and its split."""

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate
from keras_googlenet.data.folders import PHOTO_ENDINGS, SPLITS, find_files
from keras_googlenet.data.locating import plain_name
from keras_googlenet.data.photos import Box

# A file for one photo, or of names; and one for a whole split. COCO's own has 450 MB.
SMALL_FILE_BYTES, LARGE_FILE_BYTES = 16_000_000, 1_000_000_000
MAX_BOXES = 10_000
PHOTO_FOLDERS = ("images", "JPEGImages")
SPLIT_FOLDER = re.compile(r"(?:obj_)?([a-z]+)_?\d*(?:_data|_?images|_?labels)?")
MASK_FOLDERS = ("segmentationclass", "segmentationobject")


@dataclasses.dataclass(frozen=True)
class Annotation:
    """One photo's boxes, as a file gives them.

    Attributes:
        photo: Where the photo is, or should have been.
        boxes: In pixels of `size`. None if nobody has labelled the photo.
        size: The width and height that the file states: (0, 0) if none, and None if it gives
            boxes as shares of the photo.
    """

    photo: Path
    boxes: Sequence[Box] | None
    size: tuple[float, float] | None
    split: str | None


@dataclasses.dataclass(frozen=True)
class Annotations:
    """What one form's files hold. A split of None leaves a photo out. `classes` gives an order."""

    photos: list[Annotation]
    classes: Sequence[str] = ()


class Tree:
    """The files in and below a folder. Without photos, it takes an `images` folder beside it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, list[Path]] = collections.defaultdict(list)
        every = [*find_files(root)]
        for path in filter(Path.exists, every):
            self.files[path.suffix.lower()].append(path)
        self.photos = _photos(every)
        beside = (root.resolve().parent / name for name in PHOTO_FOLDERS)
        if not self.photos and (folder := next(filter(Path.is_dir, beside), None)):
            self.photos = _photos(find_files(folder))

    @functools.cached_property
    def _named(self) -> dict[str, list[Path]]:
        named = collections.defaultdict(list)
        for path in self.photos:
            for name in (path.name, path.stem):
                named[plain_name(name)].append(path)
                named[plain_name(f"{path.parent.name}/{name}")].append(path)
        return named

    def parts(self, path: Path) -> tuple[str, ...]:
        """Returns the folders from the root down to a file, in lower case."""
        return _folders(self.root, path.parts[:-1])

    def split_of(self, *paths: Path) -> str | None:
        """Returns the split that the first such folder on these files' paths names."""
        found = (SPLIT_FOLDER.fullmatch(part) for path in paths for part in self.parts(path))
        return next((SPLITS[m[1]] for m in found if m and m[1] in SPLITS), None)

    def find(self, source: Path, *names: str, split: str | None = None) -> Path | None:
        """Returns the photo with the first of these names that lies nearest to `source`.

        Raises:
            UsageError: If several fit equally well.
        """
        written = [plain_name(name).replace("\\", "/").split("/") for name in names]
        hints = {*self.parts(source), *(part for parts in written for part in parts)}
        split = split or self.split_of(source)

        def fit(path: Path) -> tuple[object, ...]:
            parts, own = self.parts(path), self.split_of(path)
            shared = len(hints.intersection(parts))
            return own == split, shared, plain_name(path.name) in hints, shared - len(parts)

        for *folders, name in written:
            # Videos number their frames alike, so the folder narrows a long list first.
            near = f"{folders[-1] if folders else plain_name(source.parent.name)}/"
            keys = (start + end for start in (near, "") for end in (name, name.rpartition(".")[0]))
            found = next(filter(None, map(self._named.get, keys)), [])
            # A photo that is missing from one split is not its namesake in another.
            if found := [p for p in found if not split or self.split_of(p) in (None, split)]:
                best = max(map(fit, found))
                if len(tied := [path for path in found if fit(path) == best]) > 1:
                    raise UsageError(f"{source} may mean {abbreviate(tied, 3)}. Rename one.")
                return tied[0]
        return None

    def listed(self, lists: Iterable[tuple[str, Path]]) -> dict[Path, str]:
        """Returns each photo's split, from files with a name a line. A later file overrules."""
        return {
            photo: split
            for split, path in lists
            for line in read_text(path, LARGE_FILE_BYTES).splitlines()
            if line.strip() and (photo := self.find(path, line.strip()))
        }


@functools.lru_cache(1024)  # `relative_to` is slow, and a set has few folders.
def _folders(root: Path, parts: tuple[str, ...]) -> tuple[str, ...]:
    inside = (folder := Path(*parts)).is_relative_to(root)
    return tuple(map(plain_name, folder.relative_to(root).parts)) if inside else ()


def _photos(paths: Iterable[Path]) -> list[Path]:
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in PHOTO_ENDINGS and path.parent.name.lower() not in MASK_FOLDERS
    )


def read_bytes(path: Path, limit: int = SMALL_FILE_BYTES) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise UsageError(f"{path} has {size / 1e6:.0f} MB. The limit is {limit // 10**6} MB.")
    return path.read_bytes()


def read_text(path: Path, limit: int = SMALL_FILE_BYTES) -> str:
    with reading(path, "UTF-8 text"):
        return read_bytes(path, limit).decode("utf-8-sig")


def starts_with(path: Path, pattern: bytes) -> bool:
    """Tells whether a file's first lines hold a pattern, in any of the usual encodings."""
    with path.open("rb") as file:
        return bool(re.search(pattern, file.read(65536).replace(b"\0", b"")))


@contextlib.contextmanager
def reading(path: object, form: str) -> Iterator[None]:
    """Turns whatever a malformed file causes into one message with its name."""
    try:
        yield
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError) as e:
        cause = f"it lacks {e}" if isinstance(e, KeyError) else " ".join(str(e).split())[:200]
        raise UsageError(f"{path} is not {form}: {cause}. Fix it, or save it again.") from e
