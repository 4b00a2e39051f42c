"""The numbers and flags in an env's `info`. Needs no torch."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from numbers import Real
from typing import Any, TypeVar

from marltui import formatting

MOST_INFO_KEYS = 64
"""For each group. Every key is a column of the history, and costs each step some time."""
LONGEST_KEY = 80

NumberT = TypeVar("NumberT")


def numbers_in(info: Any, read: Callable[[Any], NumberT | None]) -> dict[str, NumberT]:
    """By dotted path. It gives one key past the limit, so that the user can be told of it."""
    found = ((path, read(value)) for path, value in _leaves(info, ""))
    numbers = ((_metric_name(path), number) for path, number in found if number is not None)
    return dict(islice(numbers, MOST_INFO_KEYS + 1))


def one_number(value: Any) -> float | None:
    """None for text, an array of several values, a NaN, and anything else."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:
        value = value.item()  # NumPy's or torch's
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


def _leaves(info: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif key != "action_mask":
            yield f"{prefix}{key}", value


@lru_cache(maxsize=1024)
def _metric_name(key: str) -> str:
    return " ".join(formatting.printable(key).replace("/", ".").split())[:LONGEST_KEY]
