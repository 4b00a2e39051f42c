"""The keys of `info` that rows have as columns, because an algorithm or a callback names them."""

from collections.abc import Sequence
from typing import Any

import torch

from marltui.errors import UsageError


def info_keys_of(owner: object) -> list[str]:
    keys = getattr(owner, "info_keys", ())
    if isinstance(keys, str) or not all(isinstance(key, str) for key in keys):
        raise UsageError(
            f"{type(owner).__name__}.info_keys should be a list of keys, not {keys!r}."
        )
    return list(keys)


def fit_info_columns(state: dict[str, Any], keys: Sequence[str]) -> None:
    """A resume may ask for other keys than a group's stored rows have. New ones are 0 there."""
    if (stored := state["info_keys"]) == keys:
        return
    replay = state.get("replay") or {"pieces": []}
    for columns in filter(None, (state["recent"], *replay["pieces"])):
        first = len(columns) - len(stored)  # they come last, after reward, terminated and is_step
        given, zeros = (
            dict(zip(stored, columns[first:], strict=True)),
            torch.zeros_like(columns[first - 3]),
        )
        columns[first:] = [given.get(key, zeros) for key in keys]
    state["info_keys"], replay["is_edited"] = list(keys), True
