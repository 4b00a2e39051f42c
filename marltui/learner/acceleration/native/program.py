"""Calls of small functions on fixed addresses, which are compiled together and run as one."""

import ctypes
import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marltui.learner.acceleration.native.ir import Function
from marltui.learner.machine_code import ATTRIBUTES, compiled, loaded, target_for

# The table has, for each call, the function, the length of the entry, and the function's addresses.
_RUN = """start:
br label %call
call:
%entry = phi ptr [%addresses, %start], [%next, %call]
%function = load ptr, ptr %entry
%second = getelementptr i64, ptr %entry, i64 1
%length = load i64, ptr %second
%own = getelementptr i64, ptr %entry, i64 2
call void %function(ptr %own)
%next = getelementptr i64, ptr %entry, i64 %length
%following = load i64, ptr %next
%more = icmp ne i64 %following, 0
br i1 %more, label %call, label %end
end:
ret void"""
_addresses: dict[str, int] = {}
"""Of each function that this process has loaded, by its text."""

Call = tuple[str, Sequence[int]]


class Program:
    def __init__(self) -> None:
        self.calls: list[Call | Callable[[], Any]] = []
        """Those that are functions of Python's are left to it."""
        self._held: list[Any] = []
        self._scratch: list[Tensor] = []
        self._scratch_in_use = 0
        self.bad_index = np.zeros(1, bool)
        """The functions raise this flag, and go on with an index that is in range."""

    def call(self, function: Function, addresses: Iterable[int]) -> None:
        self.calls.append((function.text, list(addresses)))

    def address_of(self, tensor: Tensor) -> int:
        self._held.append(tensor.untyped_storage())
        return tensor.data_ptr()

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Memory that is the caller's until `release_scratch`."""
        size, number = int(np.prod(shape)) * dtype.itemsize, self._scratch_in_use
        if number == len(self._scratch) or len(self._scratch[number]) < size:
            self._scratch[number : number + 1] = [torch.empty(size, dtype=torch.uint8)]
        self._scratch_in_use += 1
        return self._scratch[number][:size].view(dtype).view(tuple(shape))

    def release_scratch(self) -> None:
        self._scratch_in_use = 0

    def linked(self) -> list[Callable[[], Any]]:
        """What to call, in order. The program has to outlive them."""
        _load([_RUN, *(each[0] for each in self.calls if isinstance(each, tuple))])
        run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_addresses[_RUN])
        linked: list[Callable[[], Any]] = []
        table: list[int] = []
        for each in [*self.calls, None]:
            if isinstance(each, tuple):
                table += [_addresses[each[0]], 2 + len(each[1]), *each[1]]
                continue
            if table:
                linked.append(partial(run, self.address_of(torch.tensor([*table, 0]))))
            linked, table = [*linked, each] if each else linked, []
        self.calls = []
        return linked


def _load(texts: list[str]) -> None:
    new = {x: f"f{hashlib.sha1(x.encode()).hexdigest()}" for x in texts if x not in _addresses}
    if new:
        each = (f"define void @{name}(ptr %addresses) #0 {{\n{x}\n}}" for x, name in new.items())
        source = "\n".join([*each, ATTRIBUTES])
        engine = loaded(compiled(source, target_for(torch.device("cpu"))))
        _addresses.update({text: engine.get_function_address(name) for text, name in new.items()})
