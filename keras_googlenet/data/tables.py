"""Reads a CSV file's rows, and works out from its header which column is which."""

import csv
import dataclasses
import io
import itertools
import re
from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate, normalize

MAX_BYTES = 256 * 2**20
HEADER_WITHIN = 20
# For each role, headers without their case, spaces or punctuation. An earlier pattern wins.
HEADERS = {
    "file": (
        "(image|img|photo|picture)?(file)?paths?",
        "(image|img|photo|picture)?(files?|filenames?)|(image|img|photo|picture)name|fname",
        "(image|img|photo|picture)s?(url)?",
        "(image|img|photo|picture|file)id|idcode",
        "id|name",
    ),
    "label": (
        "(label|class|category)names?",
        "labels?|class(es)?|category|categories|choices?",
        "tags?|targets?",
    ),
    "split": ("split", "subset|dataset|set"),
    "group": ("group(id)?",),
}
LABEL_STUDIO = re.compile("id|annotationid|annotator|createdat|updatedat|leadtime|agreement")
EXAMPLE = "The header should be like `file,label`, and may add `split` and `group`."


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows under a header.

    Attributes:
        columns: The place of each role in `HEADERS` that the header names.
        others: The places of the columns that may hold labels, if none is named for them.
        rows: Each row's cells, as many as the header has, by the line that it starts on.
    """

    path: Path
    header: list[str]
    columns: dict[str, int]
    others: list[int]
    rows: dict[int, list[str]]

    def cell(self, line: int, role: str) -> str:
        return self.rows[line][self.columns[role]] if role in self.columns else ""

    def error(self, line: int, message: str) -> UsageError:
        return UsageError(f"{self.path}, line {line}: {message}")


def read_table(path: Path) -> Table:
    """Reads UTF-8 with commas, semicolons or tabs. Titles above the header are skipped."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a CSV file.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not a CSV file in UTF-8. Save it as CSV UTF-8, or give a folder."
        ) from error
    header_line, delimiter = _find_header(path, text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, 1
    try:
        for row in reader:
            if line >= header_line and any(cells := [cell.strip() for cell in row]):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: {error}. Check its quotes.") from error
    if header_line not in rows:
        raise UsageError(f"{path}: a quote above line {header_line} is never closed. Remove it.")
    header = rows.pop(header_line)
    keys = [_key(name) for name in header]
    table = Table(path, header, {}, [], {n: row for n, row in rows.items() if row != header})
    for role, patterns in HEADERS.items():
        matches = ([i for i, key in enumerate(keys) if re.fullmatch(p, key)] for p in patterns)
        if found := next(filter(None, matches), None):
            if len(found) > 1:
                names = abbreviate(header[i] for i in found)
                raise table.error(header_line, f"{names} could each be the {role}. Rename one.")
            table.columns[role] = found[0]
    table.others.extend(
        i
        for i, key in enumerate(keys)
        if header[i] and i not in table.columns.values() and not LABEL_STUDIO.fullmatch(key)
    )
    width = max(i for i, name in enumerate(header) if name) + 1
    for line, row in table.rows.items():
        if any(row[width:]):
            raise table.error(
                line,
                f"{abbreviate(filter(None, row[width:]))} is in no column. Put | between several "
                f"labels, and quotes around a cell that holds {delimiter!r}.",
            )
        row += [""] * (width - len(row))
    return table


def _find_header(path: Path, text: str) -> tuple[int, str]:
    """Returns the number and the delimiter of the first line that names the most roles."""
    found = []
    for number, line in enumerate(itertools.islice(io.StringIO(text), HEADER_WITHIN), 1):
        for delimiter in ",;\t":
            keys = [_key(cell) for cell in line.split(delimiter)]
            roles = [
                role
                for role, patterns in HEADERS.items()
                if any(re.fullmatch("|".join(patterns), key) for key in keys)
            ]
            if "file" in roles:
                found.append((-len(roles), len(keys) == 1, number, -len(keys), delimiter))
    if not found:
        raise UsageError(f"{path} has no header that names a file column. {EXAMPLE}")
    _, _, number, _, delimiter = min(found)
    return number, delimiter


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize(name).casefold())
