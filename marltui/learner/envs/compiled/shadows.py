"""For each number in a traced tensor, the expression that gave it.

A tensor's shadow is a tensor of element numbers with the same strides, over a shadow of its
storage. So views and writes in place need no rules of their own.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import starmap
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.scalars import Kind, Scalar, constant, where

# The limit is for each env that is traced. Beyond it, a launch would wait too long.
MOST_ELEMENTS = 80_000

_KINDS: dict[torch.dtype, Kind] = {
    torch.bool: "i1",
    torch.float32: "float",
    **dict.fromkeys([torch.float64, torch.int64, torch.int32], "double"),
}
# Up to here doubles hold integers exactly, and their quotients round to the right side.
LARGEST_INTEGER = {torch.int64: 2**52, torch.int32: 2**31 - 1}
TOO_LARGE = "an integer is too large for a kernel"


class Element(NamedTuple):
    scalar: Scalar
    envs: int = 0
    """A bit for each env that the number depends on. All envs' inputs are the same scalars."""
    only_if: Scalar | None = None
    """The number's flag in `x[mask]`. Such a tensor is traced as if all were selected."""


def kind_of(dtype: torch.dtype) -> Kind:
    if dtype not in _KINDS:
        raise ObstacleError(f"it computes in {dtype}")
    return _KINDS[dtype]


def is_integer(dtype: torch.dtype) -> bool:
    return dtype in LARGEST_INTEGER


def check_integers(values: Sequence[float], dtype: torch.dtype) -> None:
    if is_integer(dtype) and not all(abs(x) <= LARGEST_INTEGER[dtype] for x in values):
        raise ObstacleError(TOO_LARGE)


class Shadows:
    def __init__(self, n_envs: int) -> None:
        self._most = MOST_ELEMENTS * n_envs
        self._elements: list[Element] = []
        self._numbers: dict[Element, int] = {}
        self._storages: dict[StorageWeakRef, Tensor] = {}
        self._selections: set[StorageWeakRef] = set()

    def __len__(self) -> int:
        return len(self._elements)

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, Tensor) and _storage(value) in self._storages

    def __getitem__(self, tensor: Tensor) -> Tensor:
        if tensor not in self:
            return self.constants(tensor)
        shadow = self._storages[_storage(tensor)]
        return shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def __setitem__(self, tensor: Tensor, shadow: Tensor) -> None:
        if tensor not in self:
            size = tensor.untyped_storage().nbytes() // tensor.itemsize
            whole = tensor.detach().as_strided([size], [1], 0)
            covered = size == tensor.numel()
            made = torch.empty(size, dtype=torch.long) if covered else self.constants(whole)
            self._storages[_storage(tensor)] = made
        self[tensor].copy_(shadow.clone())  # which may be another view of it
        if shadow.numel() and self._elements[shadow.numpy().flat[0]].only_if:
            self._selections.add(_storage(tensor))

    def is_selection(self, value: Tensor) -> bool:
        return bool(self._selections) and _storage(value) in self._selections

    def constants(self, tensor: Tensor) -> Tensor:
        kind, values = kind_of(tensor.dtype), tensor.flatten().tolist()
        check_integers(values, tensor.dtype)
        return self.of([Element(constant(value, kind)) for value in values], tensor.shape)

    def of(self, elements: Sequence[Element], shape: Sequence[int]) -> Tensor:
        return _tensor([*map(self._number, elements)], shape)

    def elements(self, shadow: Tensor) -> list[Element]:
        return [self._elements[number] for number in shadow.flatten().tolist()]

    def combine(
        self,
        function: Callable[..., Scalar],
        operands: Tensor,
        across_envs: Callable[[list[Element]], Scalar] | None = None,
    ) -> Tensor:
        """Applies the function along the last dimension, or `across_envs` where envs meet there."""
        function, rows = cache(function), operands.shape[:-1]  # all envs ask the same

        @cache
        def result(*numbers: int) -> int:
            scalars, each_envs, masks = zip(*map(self._elements.__getitem__, numbers), strict=True)
            if (envs := reduce(or_, each_envs)).bit_count() > 1:
                if across_envs is None or any(masks):
                    raise ObstacleError("it mixes the numbers of different envs")
                return self._number(Element(across_envs([self._elements[n] for n in numbers])))
            scalar, only_if = function(*scalars), None
            if any(masks):
                only_if, *others = {x for x, own in zip(masks, each_envs, strict=True) if x or own}
                if others:
                    raise ObstacleError("it works on what a mask selects, other than in place")
            elif scalar.operation == "constant":
                envs = 0
            return self._number(Element(scalar, envs, only_if))

        numbers = operands.reshape(rows.numel(), operands.shape[-1]).tolist()
        return _tensor([*starmap(result, numbers)], rows)

    def where(self, flags: Tensor, one: Tensor, other: Tensor) -> Tensor:
        return self.combine(where, torch.stack(torch.broadcast_tensors(flags, one, other), -1))

    def _number(self, element: Element) -> int:
        number = self._numbers.setdefault(element, len(self._elements))
        if number == len(self._elements):
            self._elements.append(element)
            if number == self._most:
                raise ObstacleError("a step has too much arithmetic to compile quickly")
        return number


def _tensor(numbers: list[int], shape: Sequence[int]) -> Tensor:
    return torch.from_numpy(np.array(numbers, np.int64)).view(tuple(shape))


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
