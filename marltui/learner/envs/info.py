"""The numbers and flags in an env's `info`. This module needs no torch."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from numbers import Real
from typing import Any, TypeVar

from marltui import formatting

MOST_INFO_KEYS = 64
"""The limit is per group. Each key is a column of the history, and slows each step."""
LONGEST_KEY = 80

NumberT = TypeVar("NumberT")


def dotted_leaves(nested: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value within nested mappings, with `path` and its keys joined by dots."""
    if not isinstance(nested, Mapping):
        yield path, nested
        return
    for key, part in nested.items():
        yield from dotted_leaves(part, f"{path}.{key}" if path else str(key))


def numbers_in(info: Any, read: Callable[[Any], NumberT | None]) -> dict[str, NumberT]:
    """Keys are dotted paths. One key past the limit is kept, so that the user can be told."""
    leaves = dotted_leaves(info) if isinstance(info, Mapping) else ()
    found = ((path, read(x)) for path, x in leaves if path.rpartition(".")[2] != "action_mask")
    numbers = ((_metric_name(path), number) for path, number in found if number is not None)
    return dict(islice(numbers, MOST_INFO_KEYS + 1))


def one_number(value: Any) -> float | None:
    """Returns None for text, several values, a NaN and the like. A flag stays a bool."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:
        value = value.item()  # NumPy's or torch's
    if isinstance(value, bool):
        return value
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


@lru_cache(maxsize=1024)
def _metric_name(key: str) -> str:
    return " ".join(formatting.printable(key).replace("/", ".").split())[:LONGEST_KEY]
