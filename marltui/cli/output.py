"""Printing: strict JSON for scripts, plain lines and tables for people."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marltui import formatting
from marltui.errors import UsageError


def has_terminal() -> bool:
    """Textual draws on stderr, so that counts too."""
    return all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def say(message: str) -> None:
    """A remark beside the output proper."""
    print(message, file=sys.stderr, flush=True)


def check_destination(path: Path, option: str) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"{option} needs the name of a file in a folder that exists, not {path}.")


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: strict(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [strict(inner) for inner in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def print_json(value: Any) -> None:
    print(json.dumps(strict(value), allow_nan=False, default=str))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(formatting.printable(indent + line.rstrip()))
