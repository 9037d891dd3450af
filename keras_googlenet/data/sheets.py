"""Lists the photos that a CSV file names, with their labels, splits and groups."""

import collections
import dataclasses
import json
import os
import re
import unicodedata
from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import Labels, abbreviate, normalize
from keras_googlenet.data.folders import SPLITS
from keras_googlenet.data.locating import Locator
from keras_googlenet.data.photos import Listing, Photo
from keras_googlenet.data.tables import EXAMPLE, Table, read_table

MARKS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
# What spreadsheets and pandas write for a missing value.
MISSING = re.compile(r"#N/A|#[A-Z/0]+[!?]|NaN|N/A|n/a")


def list_sheet(source: str | os.PathLike[str]) -> Listing:
    """Lists a CSV file. A photo that is missing is listed, to be reported with the unreadable.

    Raises:
        UsageError: If the file can be read in two ways. The message names the line and the fix.
    """
    table = read_table(Path(source))
    labels = _read_labels(table)
    _require_one_reading(table, labels)
    locator = Locator(table.path.parent)
    photos: dict[tuple[str, str], Photo] = {}
    for line in table.rows:
        if not (written := table.cell(line, "file")):
            raise table.error(line, "the row names no file. Fill it in, or delete the row.")
        split = _read_split(table, line)
        name, *rivals = locator.find(written, split)
        if rivals:
            raise table.error(
                line, f"{written!r} could be {abbreviate([name, *rivals], 3)}. Write its path."
            )
        group = unicodedata.normalize("NFKC", table.cell(line, "group"))
        if MISSING.fullmatch(group):
            raise table.error(line, f"{group!r} is no group. Fill it in, or leave it blank.")
        photo = Photo(name, labels[line], group=group or None)
        if earlier := photos.get((split, name)):
            if earlier.group and photo.group and earlier.group != photo.group:
                raise table.error(line, f"{written!r} is in {earlier.group!r} too. Keep one group.")
            known = [p.labels for p in (earlier, photo) if p.labels is not None]
            both = tuple(sorted(set().union(*known))) if known else None
            photo = Photo(name, both, group=earlier.group or photo.group)
        photos[split, name] = photo
    if not photos:
        raise UsageError(f"{table.path} has no rows under its header. Add one for each photo.")

    splits = collections.defaultdict(list)
    for (split, _), photo in photos.items():
        splits[split].append(photo)
    several = any(len(photo.labels or ()) > 1 for photo in photos.values())
    for split, members in splits.items():
        # Among several labels a photo, a blank means none of them. A competition's test split
        # is blank throughout, and is unlabelled.
        blank = () if several and any(photo.labels for photo in members) else None
        splits[split] = [
            dataclasses.replace(photo, labels=blank) if photo.labels is None else photo
            for photo in members
        ]
    classes = sorted({label for photo in splits.get("train", ()) for label in photo.labels or ()})
    return Listing(str(table.path), dict(splits), tuple(classes), table.path.parent.absolute())


def _read_split(table: Table, line: int) -> str:
    written = table.cell(line, "split")
    if split := SPLITS.get(written.lower() or "train"):
        return split
    column = table.header[table.columns["split"]]
    raise table.error(
        line, f"{written!r} is no split. Write train, val or test, or rename the column {column!r}."
    )


def _read_labels(table: Table) -> dict[int, Labels | None]:
    """Returns each row's labels, or None where it is blank."""
    if "label" in table.columns or len(table.others) == 1:
        column = table.columns["label"] if "label" in table.columns else table.others[0]
        return {line: _parse_cell(table, line, row[column]) for line, row in table.rows.items()}
    rows = table.rows.values()
    # A column with no mark at all holds notes.
    columns = [i for i in table.others if any(r[i] and _mark(r[i]) is not None for r in rows)]
    labels: dict[int, Labels | None] = {}
    for line, row in table.rows.items():
        marks = {i: _mark(row[i]) for i in (columns if columns[1:] else table.others)}
        for i, mark in marks.items():
            if mark is None:
                raise table.error(
                    line,
                    f"no column is called `label`, and {row[i]!r} under {table.header[i]!r} is "
                    f"not 0 or 1, as with one column a label. {EXAMPLE}",
                )
        names = [table.header[i] for i, mark in marks.items() if mark]
        labels[line] = _clean(table, line, names) if any(row[i] for i in marks) else None
    return labels


def _mark(cell: str) -> bool | None:
    try:
        number = float(MARKS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
    return bool(number) if number in (0, 1) else None


def _parse_cell(table: Table, line: int, cell: str) -> Labels | None:
    if not cell.startswith(("{", '["', "['", "[{", "[]")):
        return _clean(table, line, cell.split("|")) or None
    try:
        content = json.loads(cell)
    except ValueError, RecursionError:
        content = None
    names = content.get("choices") if isinstance(content, dict) else content
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise table.error(line, f"{cell[:60]!r} is not a JSON list of labels. Write them as a|b.")
    return _clean(table, line, names)


def _clean(table: Table, line: int, names: list[str]) -> Labels:
    labels = tuple(sorted({normalize(name) for name in names} - {""}))
    for label in labels:
        if MISSING.fullmatch(label):
            raise table.error(line, f"{label!r} is no label. Fill it in, or leave it blank.")
        if len(label.splitlines()) > 1 or "\0" in label:
            raise table.error(
                line, f"the label {label[:60]!r} is not one line of text. Check the row's quotes."
            )
    return labels


def _require_one_reading(table: Table, labels: dict[int, Labels | None]) -> None:
    """Refuses a label that looks like another one misspelt, or like several others."""
    lines: dict[str, int] = {}
    for line, names in labels.items():
        for name in names or ():
            lines.setdefault(name, line)
    spellings: dict[str, str] = {}
    for name, line in lines.items():
        # Single letters may well differ only by case.
        plain = re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(name.casefold().split()))
        if (other := spellings.setdefault(plain, name)) != name and len(name + other) > 2:
            raise table.error(
                line,
                f"{name!r} is spelt {other!r} on line {lines[other]}. Use one spelling, or names "
                "that differ more.",
            )
        parts = re.split(r"\s*[,;]\s*" if re.search("[,;]", name) else r"\s+", name)
        if len(parts) > 1 and all(part in lines for part in parts):
            raise table.error(
                line,
                f"{name!r} could be one label or several. Write {'|'.join(parts)!r} for several, "
                f"or {'_'.join(parts)!r} for one.",
            )
