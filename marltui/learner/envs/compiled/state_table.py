"""A simulator's tensors as a table of `[envs, rows]`, and writing such a table back into them."""

import math
from collections.abc import Container, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import Port
from marltui.learner.envs.compiled.state_scan import StateScan


class Slot(Port):
    """One of a simulator's tensors, as rows of the table."""

    axis: int | None
    """The axis that runs over the envs, which `shape` leaves out. None if they share the tensor."""
    rows: list[int]

    @property
    def path(self) -> str:
        return self.key[0]


def slots_of(scan: StateScan, axes: Mapping[str, int]) -> list[Slot]:
    slots, numbers = [], count()
    for path, tensor in sorted(scan.tensors().items()):
        shape = [size for n, size in enumerate(tensor.shape) if n != axes.get(path)]
        dtype, rows = str(tensor.dtype).removeprefix("torch."), [*islice(numbers, math.prod(shape))]
        slots.append(Slot(key=(path,), shape=shape, dtype=dtype, axis=axes.get(path), rows=rows))
    return slots


def count_rows(slots: Sequence[Slot]) -> int:
    return sum(len(slot.rows) for slot in slots)


@torch.no_grad()
def read_state(scan: StateScan, slots: Sequence[Slot]) -> Tensor:
    columns = []
    for slot in slots:
        tensor = scan[slot.path]
        if slot.axis is None:
            tensor = tensor.reshape(1, -1).expand(scan.n_envs, -1)
        elif slot.axis or tensor.ndim != 2:
            tensor = tensor.movedim(slot.axis, 0).reshape(scan.n_envs, len(slot.rows))
        columns.append(tensor)
    return torch.cat([columns[0].double(), *columns[1:]], 1)


@torch.no_grad()
def write_state(scan: StateScan, slots: Sequence[Slot], table: Tensor) -> None:
    """Write into the simulator's own tensors, so that each view of one sees the new values."""
    for slot, columns in zip(slots, table.split([len(x.rows) for x in slots], 1), strict=True):
        tensor, values = scan[slot.path], columns.view(len(table), *slot.shape)
        if slot.axis != 0:
            values = values[0] if slot.axis is None else values.movedim(0, slot.axis)
        if 0 in tensor.stride():  # an expanded tensor has each number only once
            once = tuple(slice(None if stride else 1) for stride in tensor.stride())
            tensor, values = tensor[once], values[once]
        tensor.copy_(values)


class Replacements(NamedTuple):
    """The tensors that a step replaces with new ones, and which of the new ones are views.

    A simulator that takes over from a kernel must hold what it would hold had it stepped by itself.
    """

    paths: list[str]
    views: list[dict[str, Tensor]]
    """The tensors of each group share their memory. They serve only as patterns."""

    @classmethod
    def between(cls, before: Mapping[str, Tensor], after: StateScan) -> "Replacements":
        tensors = after.tensors()
        paths = [path for path, tensor in tensors.items() if tensor is not before.get(path)]
        groups = [x for x in after.sharing() if any(path in paths for path in x)]
        return cls(paths, [{path: tensors[path].detach() for path in x} for x in groups])

    def make(self, scan: StateScan, with_views: bool) -> None:
        """Replace the simulator's tensors likewise, with new ones that are still empty."""
        new = {path: torch.empty_like(scan[path]) for path in self.paths}
        for group in self.views if with_views else ():
            new |= _views_like(group, scan, replaced=new)
        for path, tensor in new.items():
            scan[path] = tensor


def _views_like(
    patterns: Mapping[str, Tensor], scan: StateScan, replaced: Container[str]
) -> dict[str, Tensor]:
    """Makes views of a tensor in the group that isn't replaced, or else of new memory."""
    if staying := next((path for path in patterns if path not in replaced), None):
        base = scan[staying]
        shift = base.storage_offset() - patterns[staying].storage_offset()
    else:
        any_one = next(iter(patterns.values()))
        base, shift = any_one.new_zeros(any_one.untyped_storage().nbytes() // any_one.itemsize), 0
    return {
        path: base.as_strided(x.shape, x.stride(), x.storage_offset() + shift)
        for path, x in patterns.items()
        if path in replaced
    }
