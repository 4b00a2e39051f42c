"""Listening to the tensor operations of one call, backward pass and optimizer step included."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef

from marltui.learner.tensors import DispatchMode, leaves, map_tensors

aten = torch.ops.aten


@dataclass(frozen=True)
class Place:
    """A tensor that the call made, without its values: a window on a numbered buffer."""

    buffer: int
    dtype: torch.dtype
    size: torch.Size
    stride: tuple[int, ...]
    offset: int


class Step(NamedTuple):
    """Its tensors are `Place`s, or else those that were there before the call, such as weights."""

    operation: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any
    """None if it works in place."""


class Trace(DispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._moves = f"it moves values to or from {device}"
        self.steps: list[Step] = []
        self.buffer_bytes: list[int] = []
        self._buffers: dict[StorageWeakRef, int] = {}
        self.obstacle: str | None = None
        """Why doing the same steps again might not be the same as calling again."""

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        assert isinstance(func, OpOverload)
        kwargs = kwargs or {}
        if func is aten.lift_fresh.default:  # a constant from Python, which may yet be written to
            func = aten.clone.default
            self.obstacle = self.obstacle or (None if args[0].is_cpu else self._moves)
        given = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        step = Step(func, self.describe(args), self.describe(kwargs), results=None)
        results = func(*args, **kwargs)
        made = [x for x in leaves(results) if isinstance(x, Tensor)]
        self.obstacle = self.obstacle or self._obstacle_in(func, given, made)

        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            self.steps.append(step)
        elif _are_new(made, given):  # a view costs no step
            for tensor in made:
                self._buffers[_storage(tensor)] = len(self.buffer_bytes)
                self.buffer_bytes.append(tensor.untyped_storage().nbytes())
            self.steps.append(step._replace(results=self.describe(results)))
        return results

    def describe(self, nest: Any) -> Any:
        def place_of(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            if (buffer := self._buffers.get(_storage(x))) is None:
                return x.detach()
            return Place(buffer, x.dtype, x.shape, x.stride(), int(x.storage_offset()))

        return map_tensors(place_of, nest)

    def _obstacle_in(self, func: OpOverload, given: list[Tensor], made: list[Tensor]) -> str | None:
        varies = torch.Tag.dynamic_output_shape in func.tags
        if func is aten.index.Tensor:
            varies = any(index.dtype == torch.bool for index in given[1:])
        if varies or torch.Tag.data_dependent_output in func.tags:
            return f"what it does depends on its values ({func.overloadpacket})"
        if func._schema.is_mutable and _are_new(made, given):
            return f"{func.overloadpacket} both changes a tensor and makes one"
        if func.overloadpacket is aten.prod:  # its gradient has another formula while one listens
            return "a product's gradient depends on whether it has zeros"
        # Most operations take a lone number from the host as it is.
        copies = func in (aten._to_copy.default, aten.copy_.default)
        if len({x.device for x in (*given, *made) if x.ndim or copies}) > 1:
            return self._moves
        return None


def _are_new(made: list[Tensor], given: list[Tensor]) -> bool:
    return not set(map(_storage, made)) <= set(map(_storage, given))


def _storage(tensor: Tensor) -> StorageWeakRef:
    """Weak, so that listening takes no more memory than the call."""
    return StorageWeakRef(tensor.untyped_storage())
