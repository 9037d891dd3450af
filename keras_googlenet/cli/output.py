"""Prints results to stdout."""

import json
import os
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path


def printable(text: object) -> str:
    """Escapes control characters, so that a file's name cannot command the terminal."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in str(text))


def print_json(content: object) -> None:
    print(json.dumps(content))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints the first column flush left and the others flush right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (
        Column(name, justify="right" if index else "left") for index, name in enumerate(header)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=1000).print(table)


def command_line(*words: object) -> str:
    """Returns a line that a POSIX shell reads back as these words."""
    return " ".join(["keras-googlenet", *map(_quoted, words)])


def _quoted(word: object) -> str:
    text = f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word)
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"
