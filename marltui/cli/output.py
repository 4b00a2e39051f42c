"""Printing: strict JSON for scripts, plain lines and tables for people."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from marltui import formatting
from marltui.errors import UsageError


def has_terminal() -> bool:
    """True if all three streams are terminals. Textual draws on stderr."""
    return all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def show(line: str = "") -> None:
    """Print one line on stdout, whatever the names in it hold."""
    print(formatting.single_line(line), flush=True)


def say(message: str) -> None:
    """Print one line on stderr. The message may begin with a newline, to get clear of a ^C."""
    text = message.removeprefix("\n")
    print("\n" * (text != message) + formatting.single_line(text), file=sys.stderr, flush=True)


def check_destination(path: Path, option: str) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"{option} needs the name of a file in a folder that exists, not {path}.")


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _strict(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_strict(inner) for inner in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def csv_cell(cell: str) -> str:
    """A CSV cell, with a quote in front if a spreadsheet would run it as a formula.

    Breaks and control codes are spelled out, so that a record is a line and two keys stay distinct.
    """
    cell = "".join(x if formatting.single_line(x) == x else ascii(x)[1:-1] for x in cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def print_json(value: Any) -> None:
    print(_json(value))


def print_result(as_json: bool, value: Any, *lines: str) -> None:
    """Print a command's result: the value for a script, or else the lines for a person."""
    if as_json:
        print_json(value)
    else:
        for line in lines:
            show(line)


def print_json_list(items: Iterable[Any]) -> None:
    """Print a JSON list while holding only one item at a time."""
    before = "["
    for item in items:
        sys.stdout.write(before + _json(item))
        before = ", "
    print("[]" if before == "[" else "]")


def _json(value: Any) -> str:
    return json.dumps(_strict(value), allow_nan=False, default=str)


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    print_rows(rows, widths_of(rows), indent)


def widths_of(rows: Iterable[Sequence[str]]) -> list[int]:
    widths: list[int] = []
    for row in rows:
        own = [len(formatting.single_line(cell)) for cell in row]
        widths = [max(pair) for pair in zip(own, widths or own, strict=True)]
    return widths


def print_rows(rows: Iterable[Sequence[str]], widths: Sequence[int], indent: str = "") -> None:
    for row in rows:
        cells = zip(map(formatting.single_line, row), widths, strict=True)
        print(indent + "  ".join(cell.ljust(width) for cell, width in cells).rstrip())
