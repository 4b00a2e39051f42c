"""A simulator's tensors as a table of `[envs, rows]`, and writing such a table back into them."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import Port
from marltui.learner.envs.compiled.state_scan import StateScan


class Slot(Port):
    """One of a simulator's tensors, as rows of the table."""

    axis: int | None
    """Which one runs over the envs, unless they share the tensor. `shape` is without it."""

    @property
    def path(self) -> str:
        return self.key[0]

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape)


def slots_of(scan: StateScan, axes: Mapping[str, int]) -> list[Slot]:
    return [
        Slot(
            key=(path,),
            shape=[size for n, size in enumerate(place.tensor.shape) if n != axes.get(path)],
            dtype=str(place.tensor.dtype).removeprefix("torch."),
            axis=axes.get(path),
        )
        for path, place in sorted(scan.tensors.items())
    ]


def rows_of(slots: Sequence[Slot]) -> dict[str, range]:
    rows, first = {}, 0
    for slot in slots:
        rows[slot.path] = range(first, first := first + slot.n_rows)
    return rows


@torch.no_grad()
def read_state(scan: StateScan, slots: Sequence[Slot], n_envs: int, device: torch.device) -> Tensor:
    columns = []
    for slot in slots:
        tensor = scan.tensors[slot.path].tensor.to(device)
        if slot.axis is None:
            tensor = tensor.reshape(1, -1).expand(n_envs, -1)
        elif slot.axis or tensor.ndim != 2:
            tensor = tensor.movedim(slot.axis, 0).reshape(n_envs, slot.n_rows)
        columns.append(tensor)
    return torch.cat([columns[0].double(), *columns[1:]], 1)


@torch.no_grad()
def write_state(scan: StateScan, slots: Sequence[Slot], table: Tensor) -> None:
    """Into the simulator's own tensors, so that each view of one sees the new values."""
    for slot, columns in zip(slots, table.split([x.n_rows for x in slots], 1), strict=True):
        tensor, values = scan.tensors[slot.path].tensor, columns.view(len(table), *slot.shape)
        if slot.axis != 0:
            values = values[0] if slot.axis is None else values.movedim(0, slot.axis)
        if 0 in tensor.stride():  # an expanded tensor has each number only once
            once = tuple(slice(None if stride else 1) for stride in tensor.stride())
            tensor, values = tensor[once], values[once]
        tensor.copy_(values)


def tensors_of(scan: StateScan) -> dict[str, Tensor]:
    return {path: place.tensor for path, place in scan.tensors.items()}


class Replacements(NamedTuple):
    """The tensors that a step replaces with new ones, and which of the new ones are views.

    A simulator that takes over from a kernel must hold what it would hold had it stepped by itself.
    """

    paths: list[str]
    views: list[dict[str, Tensor]]
    """Each group shares its memory. They serve only as patterns."""

    @classmethod
    def between(cls, before: Mapping[str, Tensor], after: StateScan) -> "Replacements":
        tensors = tensors_of(after)
        paths = [path for path, tensor in tensors.items() if tensor is not before.get(path)]
        groups = [x for x in after.sharing() if any(path in paths for path in x)]
        return cls(paths, [{path: tensors[path].detach() for path in x} for x in groups])

    def make(self, scan: StateScan, with_views: bool) -> None:
        """The new tensors are empty."""
        new = {path: torch.empty_like(scan.tensors[path].tensor) for path in self.paths}
        for group in self.views if with_views else ():
            new |= _views_like(group, scan, replaced=new)
        for path, tensor in new.items():
            scan.tensors[path].holder[scan.tensors[path].key] = tensor


def _views_like(
    patterns: Mapping[str, Tensor], scan: StateScan, replaced: Container[str]
) -> dict[str, Tensor]:
    """Of a tensor in the group that stays, if there is one."""
    if staying := next((path for path in patterns if path not in replaced), None):
        base = scan.tensors[staying].tensor
        shift = base.storage_offset() - patterns[staying].storage_offset()
    else:
        any_one = next(iter(patterns.values()))
        base, shift = any_one.new_zeros(any_one.untyped_storage().nbytes() // any_one.itemsize), 0
    return {
        path: base.as_strided(x.shape, x.stride(), x.storage_offset() + shift)
        for path, x in patterns.items()
        if path in replaced
    }
