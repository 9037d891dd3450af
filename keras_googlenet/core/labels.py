"""Class names: label files, ImageNet's names, and matching folders to a model's labels."""

import collections
import functools
import importlib.resources
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_googlenet.core.errors import UsageError

LABELS_FILE = "labels.txt"
# Given as the labels, this numbers the classes, for work that needs no names.
UNNAMED: Sequence[str] = collections.UserList()

Labels = tuple[str, ...]
LabelSource = Sequence[str] | str | os.PathLike[str]


def normalize(name: str) -> str:
    """Gives one spelling to names that look the same. macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", name).strip()


def parse_labels(content: bytes, origin: object) -> Labels:
    """Reads one class a line, in UTF-8."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{origin} is not UTF-8 text. Save it as UTF-8, one class a line."
        ) from error
    return _validated(text.rstrip().splitlines(), origin)


def format_labels(labels: Sequence[str]) -> bytes:
    return "".join(f"{label}\n" for label in labels).encode()


def resolve_labels(
    given: LabelSource | None, carried: Labels | None, classes: int, model: object
) -> Labels:
    """Returns the labels that the user gave, as a list or a file, or else the model's own."""
    if given is UNNAMED:
        labels = tuple(map(str, range(classes)))
    elif isinstance(given, (str, os.PathLike)):
        labels = parse_labels(Path(given).read_bytes(), given)
        # Teachable Machine starts each line with its number.
        if all(label.startswith(f"{index} ") for index, label in enumerate(labels)):
            labels = _validated([label.partition(" ")[2] for label in labels], given)
    elif given is not None:
        labels = _validated(given, "The list of labels")
    elif carried is not None:
        labels = carried
    else:
        raise UsageError(
            f"{model} carries no labels. Pass --labels FILE, with one class a line in output order."
        )
    if len(labels) != classes:
        raise UsageError(
            f"{model} has {classes} classes, but there are {len(labels)} labels. Give one for each."
        )
    return labels


@functools.cache
def _imagenet() -> dict[str, str]:
    lines = (
        importlib.resources.files(__package__).joinpath("imagenet_classes.txt").read_text("utf-8")
    )
    return dict(line.split(" ", 1) for line in lines.splitlines())


def imagenet_labels() -> Labels:
    return tuple(_imagenet().values())


def match_classes(names: Iterable[str], labels: Sequence[str]) -> dict[str, int]:
    """Maps folder names to output indices, by name or ImageNet synset id.

    An exact name wins; otherwise letter case and underscores for spaces are ignored.

    Raises:
        UsageError: If a name matches no label, or several.
    """
    matches = _matches(names, labels)
    if unknown := [name for name, found in matches.items() if len(found) != 1]:
        raise UsageError(
            f"These labels match no single class of the model: {abbreviate(unknown)}. "
            f"Its classes are {abbreviate(labels)}. Rename or remove them."
        )
    return {name: found[0] for name, found in matches.items()}


def known_classes(names: Iterable[str], labels: Sequence[str]) -> set[str]:
    return {name for name, found in _matches(names, labels).items() if found}


def _matches(names: Iterable[str], labels: Sequence[str]) -> dict[str, list[int]]:
    exact = {label: index for index, label in enumerate(labels)}
    loose = collections.defaultdict(list)
    for index, label in enumerate(labels):
        loose[_loosen(label)].append(index)
    return {name: [exact[name]] if name in exact else loose[_loosen(name)] for name in names}


def abbreviate(names: Iterable[object], most: int = 8) -> str:
    """Lists a few names for a message."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (
        f" and {len(quoted) - most} more" if len(quoted) > most else ""
    )


def _loosen(name: str) -> str:
    return _imagenet().get(name.lower(), name).casefold().replace("_", " ")


def _validated(names: Sequence[str], origin: object) -> Labels:
    labels = tuple(normalize(name) for name in names)
    first_line: dict[str, int] = {}
    for line, label in enumerate(labels, 1):
        if len(label.splitlines()) != 1 or "\0" in label:
            raise UsageError(
                f"{origin}: line {line} is empty or is not plain text. Give one class a line."
            )
        if first_line.setdefault(label, line) != line:
            raise UsageError(
                f"{origin}: lines {first_line[label]} and {line} are both {label!r}. Give each "
                "class its own name."
            )
    return labels
