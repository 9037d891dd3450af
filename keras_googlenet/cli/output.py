"""Prints results to stdout."""

import json
import shlex
import unicodedata
from collections.abc import Iterable, Sequence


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
    return printable(shlex.join(["keras-googlenet", *map(str, words)]))
