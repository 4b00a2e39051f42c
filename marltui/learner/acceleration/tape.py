"""A trace made ready to run again on a CPU, as a CUDA graph is on a GPU.

Every tensor gets a fixed place, so that views, autograd and the Python around them cost nothing.
The operations that `native` covers become machine code, and torch does the others.
"""

from bisect import insort
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from marltui.learner.acceleration.native.formulas import FORMULAS
from marltui.learner.acceleration.native.program import Program
from marltui.learner.acceleration.native.rules import lower
from marltui.learner.acceleration.trace import Place, Step, Trace, buffers_in, lifetimes, written_by
from marltui.learner.tensors import leaves, map_tensors
from marltui.learner.torch_private import OpOverload, kernel_of, schema_of

_ALLOCATES = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_NEEDS_ONLY_A_SHAPE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_ALIGNMENT = 64


class Tape:
    def __init__(self, trace: Trace, outputs: Any, arena_bytes: int) -> None:
        """`outputs` are as the trace describes them. They hold only until any tape is replayed."""
        constants, steps = _split_off_constants(_needed(trace.steps, outputs))
        sizes, fixed = trace.buffer_bytes, buffers_in([step.results for step in constants])
        self._memory = {buffer: torch.empty(sizes[buffer], dtype=torch.uint8) for buffer in fixed}
        arena = _arena(arena_bytes)
        for buffer, start in _lay_out(steps, sizes, fixed, buffers_in(outputs)).items():
            part = arena[start : start + sizes[buffer]]
            fits = len(part) == sizes[buffer]
            self._memory[buffer] = part if fits else torch.empty(sizes[buffer], dtype=torch.uint8)
        self._program = Program()
        with torch.inference_mode():
            for step in constants:
                _bound(step.operation, *self._tensors(step[1:]))()
        for step in steps:
            if _name(step) not in _ALLOCATES:
                self._add(step)
        self._calls = self._program.linked()
        self.outputs = self._tensors(outputs)

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()
        if self._program.bad_index[0]:
            self._program.bad_index[0] = False
            raise IndexError("an index in a captured step is out of range")

    def _tensors(self, nest: Any) -> Any:
        def tensor(x: Any) -> Any:
            if not isinstance(x, Place):
                return x
            memory = self._memory[x.buffer]
            offset = int(memory.storage_offset()) // x.dtype.itemsize + x.offset
            storage = memory.untyped_storage()
            return torch.empty(0, dtype=x.dtype).set_(storage, offset, x.size, x.stride)

        return map_tensors(tensor, nest)

    def _add(self, step: Step) -> None:
        args, kwargs, results = self._tensors(step[1:])
        out = kwargs.get("out", args[0]) if results is None else results
        if isinstance(out, Tensor) and not out.numel():
            return
        others = {name: x for name, x in kwargs.items() if name != "out"}
        if not lower(self._program, _name(step), out, args, others):
            self._program.calls.append(_bound(step.operation, args, kwargs, results))


def _bound(operation: OpOverload, args: Any, kwargs: Any, results: Any) -> Callable[[], Any]:
    if results is None:
        return partial(kernel_of(operation), *args, **kwargs)
    if operation.overloadpacket.__name__ in ("clone", "_to_copy"):
        return partial(results.copy_, args[0])
    if isinstance(results, Tensor) and (writing := _with_out(operation)):
        out = schema_of(writing).arguments[-1].name
        return partial(kernel_of(writing), *args, **kwargs, **{out: results})

    def compute_and_copy() -> None:
        for place, value in zip(places, leaves(kernel_of(operation)(*args, **kwargs)), strict=True):
            if place is not None:
                place.copy_(value)

    places = leaves(results)
    return compute_and_copy


@cache
def _arena(n_bytes: int) -> Tensor:
    """Tapes never run at the same time, so they share it. Only the pages in use take memory."""
    with torch.inference_mode(False):
        return torch.empty(n_bytes, dtype=torch.uint8)


def _needed(steps: list[Step], outputs: Any) -> list[Step]:
    """Without those that nothing comes of. A random one stays, to leave the generator the same."""
    wanted, kept = buffers_in(outputs), []
    for step in reversed(steps):
        if step.results is None or _is_random(step) or buffers_in(step.results) & wanted:
            wanted |= buffers_in((step.args, step.kwargs))
            kept.append(step)
    return kept[::-1]


def _split_off_constants(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """Returns the steps that give the same every time, such as a constant mask, and the rest."""
    written = buffers_in([written_by(*step[:3]) for step in steps if step.results is None])
    fixed: set[int] = set()
    constants, others = [], []
    for step in steps:
        given = leaves((step.args, step.kwargs))
        varies = any(isinstance(x, Tensor) for x in given) or not buffers_in(given) <= fixed
        varies = (varies and _name(step) not in _NEEDS_ONLY_A_SHAPE) or _is_random(step)
        if varies or step.results is None or buffers_in(step.results) & written:
            others.append(step)
        else:
            fixed |= buffers_in(step.results)
            constants.append(step)
    return constants, others


def _lay_out(
    steps: list[Step], sizes: list[int], fixed: set[int], outputs: set[int]
) -> dict[int, int]:
    """Each buffer starts in the first gap that fits it, so that little memory passes the cache."""
    starts: dict[int, int] = {}
    taken: list[tuple[int, int, int]] = []
    for step, (born, dying) in zip(steps, lifetimes(steps), strict=True):
        if (old := _overwritable(step, dying - fixed - outputs, sizes)) is not None:
            starts[new := born.pop()] = starts[old]
            taken = [(start, end, new if buffer == old else buffer) for start, end, buffer in taken]
        for buffer in sorted(born - fixed):
            start, size = 0, -(-sizes[buffer] // _ALIGNMENT) * _ALIGNMENT
            for next_start, next_end, _ in taken:
                if next_start - start >= size:
                    break
                start = max(start, next_end)
            starts[buffer] = start
            insort(taken, (start, start + size, buffer))
        taken = [x for x in taken if x[2] not in dying or x[2] in outputs]
    return starts


def _overwritable(step: Step, dying: set[int], sizes: list[int]) -> int | None:
    """An input whose memory the result can take, since each element is read only for its own."""
    if _name(step) not in FORMULAS or not isinstance(result := step.results, Place):
        return None
    given = [x for x in leaves(step[1:3]) if isinstance(x, Place)]
    for buffer in sorted(dying & {x.buffer for x in given}):
        same = replace(result, buffer=buffer)
        if sizes[buffer] == sizes[result.buffer] and all(
            x == same for x in given if x.buffer == buffer
        ):
            return buffer
    return None


@cache
def _with_out(operation: OpOverload) -> OpOverload | None:
    """The same operation, writing to the tensor that it is given last."""

    def parameters(overload: OpOverload) -> list[tuple[str, str] | None]:
        return [None if x.is_out else (x.name, str(x.type)) for x in schema_of(overload).arguments]

    packet = operation.overloadpacket
    overloads = (getattr(packet, name) for name in packet.overloads())
    return next(
        (each for each in overloads if parameters(each) == [*parameters(operation), None]), None
    )


def _is_random(step: Step) -> bool:
    return torch.Tag.nondeterministic_seeded in step.operation.tags


def _name(step: Step) -> str:
    return str(step.operation.overloadpacket.__name__)
