"""Writes `predict`'s answers as a CSV file for a spreadsheet."""

import contextlib
import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import replacing

if TYPE_CHECKING:
    from keras_googlenet.inference.prediction import Prediction

HEADER = ("image", "label", "probability", "sure", "error")
ENCODING = "utf-8-sig"  # Without the mark, Excel reads UTF-8 as the local code page.
FORMULA_STARTS = ("=", "+", "-", "@")

type AddRow = Callable[[str, Sequence[Prediction], bool, str], None]


@contextlib.contextmanager
def prediction_table(path: Path) -> Iterator[AddRow]:
    """Gives a function that adds a photo's row. The file appears when it is whole."""
    if path.exists() and not _is_ours(path):
        raise UsageError(f"{path} exists, and is not a table of predictions. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing(path) as partial,
        partial.open("w", encoding=ENCODING, errors="backslashreplace", newline="") as file,
    ):
        # All in quotes, or a spreadsheet that splits at `;` would start a cell in mid-name.
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(HEADER)

        def add_row(image: str, chosen: Sequence[Prediction], sure: bool, error: str) -> None:
            labels = "|".join(prediction.label for prediction in chosen)
            scores = "|".join(f"{prediction.probability:.4f}" for prediction in chosen)
            writer.writerow(map(as_text, (image, labels, scores, str(sure).lower(), error)))

        yield add_row


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    risky = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(FORMULA_STARTS)
    return f"'{cell}" if risky else cell


def _is_ours(path: Path) -> bool:
    """Tells an earlier run's table, which a spreadsheet would have saved without our quotes."""
    with path.open("rb") as file:
        return file.readline(200).rstrip() == ",".join(f'"{h}"' for h in HEADER).encode(ENCODING)
