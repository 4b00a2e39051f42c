"""Counting the bytes that a computation holds at once. It works on the `meta` device too."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor, UntypedStorage

from marltui.learner.tensors import leaves
from marltui.learner.torch_private import DispatchMode


def peak_bytes(compute: Callable[[], object]) -> int:
    """Tensors that were there before don't count."""
    with _Ledger() as ledger:
        compute()
    return int(ledger.peak)


class _Ledger(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.held = self.peak = 0
        self._known = weakref.WeakValueDictionary[int, UntypedStorage]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._known.update(_storages((args, kwargs)))
        for key, storage in _storages(result).items():
            if key not in self._known:
                self._known[key] = storage
                self.held += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak = max(self.peak, self.held)
        return result

    def _release(self, n_bytes: int) -> None:
        self.held -= n_bytes


def _storages(nest: Any) -> dict[int, UntypedStorage]:
    found = (x.untyped_storage() for x in leaves(nest) if isinstance(x, Tensor))
    return {id(storage): storage for storage in found}
