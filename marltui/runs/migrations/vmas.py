"""Brings a VMAS simulator's snapshot of format 1 up to date.

That held each view as a tensor of its own. A new simulator's snapshot shows which were views.
"""

from collections.abc import Callable, Iterator
from typing import Any


def find_views(saved: dict[str, Any], fresh: Callable[[], dict[str, Any]]) -> None:
    if "has_views" in saved:
        return
    places = list(_tensors_beside(saved, fresh()))
    wholes = {
        id(x): holder[key] for holder, key, x, _ in places if holder[key].numel() == x.numel()
    }
    for holder, key, storage, layout in places:
        whole = wholes.get(id(storage))
        if layout and whole is not None and whole.as_strided(*layout).equal(holder[key]):
            holder[key] = {"view": whole, "as": layout}


def _tensors_beside(saved: Any, fresh: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Yields each saved tensor's holder and key, and the fresh one's storage and layout."""
    if type(saved) is not type(fresh) or not isinstance(saved, dict | list):
        return
    others = fresh if isinstance(fresh, dict) else dict(enumerate(fresh))
    for key, node in saved.items() if isinstance(saved, dict) else enumerate(saved):
        other = others.get(key)
        if not _is_tensor(node):
            yield from _tensors_beside(node, other)
        elif _is_tensor(other):
            yield saved, key, other, None
        elif isinstance(other, dict) and "view" in other:
            yield saved, key, other["view"], other["as"]


def _is_tensor(node: object) -> bool:
    return hasattr(node, "as_strided")  # this layer can't import torch
