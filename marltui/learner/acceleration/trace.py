"""Listening to the tensor operations of one call, backward pass and optimizer step included."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from marltui.learner.tensors import leaves, map_tensors
from marltui.learner.torch_private import (
    DispatchMode,
    OpOverload,
    innermost_dispatch_mode,
    is_copy,
    schema_of,
)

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
    """A step's tensors are `Place`s, unless they were there before the call, as weights were."""

    operation: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any
    """None if it works in place."""


class Trace(DispatchMode):
    def __init__(self, device: torch.device, undoable: bool = False) -> None:
        super().__init__()
        self._moves = f"it moves values to or from {device}"
        self.steps: list[Step] = []
        self.buffer_bytes: list[int] = []
        self._buffers: dict[StorageWeakRef, int] = {}
        self.obstacle: str | None = None
        """Why doing the same steps again might not be the same as calling again."""
        self._undoable = undoable
        self._undos: dict[Hashable, Callable[[], Any]] = {}
        self._changed: set[int] = set()
        """The buffers that were written to in place."""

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
        self._note_changes(func, args, kwargs)
        results = func(*args, **kwargs)
        made = [x for x in leaves(results) if isinstance(x, Tensor)]
        self.obstacle = self.obstacle or self._obstacle_in(func, given, made)

        if schema_of(func).is_mutable and torch.Tag.inplace_view not in func.tags:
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

    def undo(self) -> None:
        """Put back what the call changed, of the tensors and generators that were there before."""
        for undo in reversed(self._undos.values()):
            undo()

    def has_left_state(self, outputs: Any) -> bool:
        """Whether the call made a tensor, changed it and kept it, as Adam's first step does."""
        alive = {buffer for storage, buffer in self._buffers.items() if not storage.expired()}
        return bool(alive & self._changed - buffers_in(outputs))

    def _note_changes(self, func: OpOverload, args: Any, kwargs: dict[str, Any]) -> None:
        # Batch normalisation doesn't declare that it writes to its running statistics.
        written = args[3:5] if "batch_norm" in func.__name__ else written_by(func, args, kwargs)
        for x in (x for x in leaves(written) if isinstance(x, Tensor)):
            key = _storage(x), x.storage_offset(), x.shape, x.stride()
            if (buffer := self._buffers.get(key[0])) is not None:
                self._changed.add(buffer)
            elif self._undoable and key not in self._undos:
                self._undos[key] = partial(x.detach().copy_, x.detach().clone())
        if self._undoable and torch.Tag.nondeterministic_seeded in func.tags:
            generator = kwargs.get("generator") or torch.default_generator
            self._undos[object()] = partial(generator.set_state, generator.get_state())

    def _obstacle_in(self, func: OpOverload, given: list[Tensor], made: list[Tensor]) -> str | None:
        varies = torch.Tag.dynamic_output_shape in func.tags
        if func is aten.index.Tensor:
            varies = any(index.dtype == torch.bool for index in given[1:])
        if varies or torch.Tag.data_dependent_output in func.tags:
            return f"what it does depends on its values ({func.overloadpacket})"
        if schema_of(func).is_mutable and _are_new(made, given):
            return f"{func.overloadpacket} both changes a tensor and makes one"
        if func.overloadpacket is aten.prod:  # its gradient has another formula while one listens
            return "a product's gradient depends on whether it has zeros"
        # Most operations take a lone number from the host as it is.
        copies = is_copy(func)
        if len({x.device for x in (*given, *made) if x.ndim or copies}) > 1:
            return self._moves
        return None


def is_for_machine_code() -> bool:
    """Whether a tape is being traced whose own products and activations beat the libraries'."""
    return torch.get_num_threads() == 1 and isinstance(innermost_dispatch_mode(), Trace)


def peak_bytes(trace: Trace) -> int:
    """The most that the call had in use at once."""
    held = peak = 0
    for born, dying in lifetimes(trace.steps):
        held += sum(trace.buffer_bytes[buffer] for buffer in born)
        peak = max(peak, held)
        held -= sum(trace.buffer_bytes[buffer] for buffer in dying)
    return peak


def lifetimes(steps: list[Step]) -> Iterator[tuple[set[int], set[int]]]:
    """For each step, the buffers that it is the first and the last to touch."""
    touched = [buffers_in(step[1:]) for step in steps]
    last = {buffer: time for time, buffers in enumerate(touched) for buffer in buffers}
    for time, (step, buffers) in enumerate(zip(steps, touched, strict=True)):
        yield buffers_in(step.results), {buffer for buffer in buffers if last[buffer] == time}


def buffers_in(nest: Any) -> set[int]:
    return {x.buffer for x in leaves(nest) if isinstance(x, Place)}


def written_by(operation: OpOverload, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    if not schema_of(operation).is_mutable or torch.Tag.inplace_view in operation.tags:
        return []
    parameters = schema_of(operation).arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    return [given.get(each.name) for each in parameters if each.is_write]


def _are_new(made: list[Tensor], given: list[Tensor]) -> bool:
    return not set(map(_storage, made)) <= set(map(_storage, given))


def _storage(tensor: Tensor) -> StorageWeakRef:
    """Weak, so that listening takes no more memory than the call."""
    return StorageWeakRef(tensor.untyped_storage())
