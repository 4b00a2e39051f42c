"""The filter of `ls` and of the dashboard's `/`."""

import operator
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from marltui.config.dotted import as_override, flattened
from marltui.errors import MarltuiError
from marltui.runs.control.status import Status
from marltui.runs.run import Run

_SIGNS = {
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_COMPARISON = re.compile(f"({'|'.join(_SIGNS)})")


def words_of(query: str) -> list[str]:
    return [word for word in query.lower().split() if word != "!"]


def needs_settings(words: Sequence[str]) -> bool:
    return any(_COMPARISON.search(word) for word in words)


def searchable_settings(run: Run) -> dict[str, Any]:
    with suppress(MarltuiError, OSError):
        return {key.lower().removesuffix(".name"): x for key, x in flattened(run.config()).items()}
    return {}


def run_matches(status: Status, settings: Mapping[str, Any], words: Sequence[str]) -> bool:
    """Whether it has every word, and none of those that begin with `!`."""
    found = (f"{x.rule} {x}" for x in status.findings if x.severity != "info")
    about = (status.id, status.state, status.task, status.algorithm, status.host, status.error)
    labels = (
        *status.swept,
        *status.groups,
        *(f"#{tag}" for tag in status.tags),
        status.note,
        status.parent,
    )
    text = " ".join(filter(None, (*about, *labels, *found))).lower()

    def has(word: str) -> bool:
        if parts := _COMPARISON.split(word, maxsplit=1)[1:]:
            sign, wanted = parts
            key = word.removesuffix(sign + wanted)
            if values := [x for name, x in settings.items() if f".{name}".endswith(f".{key}")]:
                return any(_holds(value, sign, wanted) for value in values)
        return word in text

    return all(not has(word[1:]) if word[0] == "!" else has(word) for word in words)


def _holds(value: Any, sign: str, wanted: str) -> bool:
    """A number by its value, so that 1e-3 finds 0.001 and 0.2 doesn't find 0.25."""
    if type(value) in (int, float):
        with suppress(ValueError):
            return bool(_SIGNS[sign](value, float(wanted)))
    spelled = as_override(value).lower()
    return sign == "=" and wanted in ("", spelled, spelled.rpartition("/")[2])
