"""Writes `predict`'s answers as a CSV file for a spreadsheet."""

import contextlib
import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import replacing

ENCODING = "utf-8-sig"  # Without the mark, Excel reads UTF-8 as the local code page.
FORMULA_STARTS = ("=", "+", "-", "@")

type AddRows = Callable[[str, Sequence[Sequence[object]], str], None]


@contextlib.contextmanager
def prediction_table(path: Path, columns: Sequence[str]) -> Iterator[AddRows]:
    """Gives a function that adds a photo's rows. The file appears when it is whole."""
    header = "image", *columns, "error"
    if path.exists() and not _is_ours(path, header):
        raise UsageError(f"{path} exists, and is not a table of predictions. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing(path) as partial,
        partial.open("w", encoding=ENCODING, errors="backslashreplace", newline="") as file,
    ):
        # All in quotes, or a spreadsheet that splits at `;` would start a cell in mid-name.
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(header)

        def add_rows(image: str, rows: Sequence[Sequence[object]], error: str) -> None:
            for cells in rows or [["false" if name == "sure" else "" for name in columns]]:
                writer.writerow(as_text(str(cell)) for cell in (image, *cells, error))

        yield add_rows


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    risky = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(FORMULA_STARTS)
    return f"'{cell}" if risky else cell


def _is_ours(path: Path, header: Sequence[str]) -> bool:
    """Tells an earlier run's table, which a spreadsheet would have saved without our quotes."""
    with path.open("rb") as file:
        return file.readline(200).rstrip() == ",".join(f'"{h}"' for h in header).encode(ENCODING)
