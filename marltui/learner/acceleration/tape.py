"""A trace made ready to run again on a CPU, as a CUDA graph is on a GPU.

Every tensor gets a fixed place, so that views, autograd and the Python around them cost nothing.
The same kernels run on the same values, and so give the same bits.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from marltui.learner.acceleration.trace import Place, Step, Trace
from marltui.learner.tensors import leaves, map_tensors

_ALLOCATES = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_NEEDS_ONLY_A_SHAPE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}


class Tape:
    def __init__(self, trace: Trace, outputs: Any) -> None:
        """`outputs` are as the trace describes them."""
        steps = _needed(trace.steps, outputs)
        constants, steps = _split_off_constants(steps)
        lasting = _buffers(outputs) | _buffers([step.results for step in constants])
        self._memory = _assign_memory(steps, trace.buffer_bytes, lasting)
        with torch.inference_mode():
            for step in constants:
                self._bind(step)()
        self._calls = [self._bind(step) for step in steps if _name(step) not in _ALLOCATES]
        self.outputs = self._tensors(outputs)

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    def _tensors(self, nest: Any) -> Any:
        def tensor(x: Any) -> Any:
            if not isinstance(x, Place):
                return x
            storage = self._memory[x.buffer].untyped_storage()
            return torch.empty(0, dtype=x.dtype).set_(storage, x.offset, x.size, x.stride)

        return map_tensors(tensor, nest)

    def _bind(self, step: Step) -> Callable[[], Any]:
        args, kwargs, results = self._tensors((step.args, step.kwargs, step.results))
        if results is None:
            return partial(step.operation._op, *args, **kwargs)
        if _name(step) in ("clone", "_to_copy"):
            return partial(results.copy_, args[0])
        if isinstance(results, Tensor) and (writing := _with_out(step.operation)):
            out = writing._schema.arguments[-1].name
            return partial(writing._op, *args, **kwargs, **{out: results})

        def compute_and_copy() -> None:
            values = leaves(step.operation._op(*args, **kwargs))
            for place, value in zip(places, values, strict=True):
                if place is not None:
                    place.copy_(value)

        places = leaves(results)
        return compute_and_copy


def peak_bytes(trace: Trace) -> int:
    """The most that the call had in use at once."""
    held = peak = 0
    for born, dying in _lifetimes(trace.steps):
        held += sum(trace.buffer_bytes[buffer] for buffer in born)
        peak = max(peak, held)
        held -= sum(trace.buffer_bytes[buffer] for buffer in dying)
    return peak


def _needed(steps: list[Step], outputs: Any) -> list[Step]:
    """Without those that nothing comes of. A random one stays, to leave the generator the same."""
    wanted, kept = _buffers(outputs), []
    for step in reversed(steps):
        if step.results is None or _is_random(step) or _buffers(step.results) & wanted:
            wanted |= _buffers((step.args, step.kwargs))
            kept.append(step)
    return kept[::-1]


def _split_off_constants(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """Those that give the same every time, such as a mask that allows all, and the rest."""
    written = _buffers([_written_by(step) for step in steps if step.results is None])
    fixed: set[int] = set()
    constants, others = [], []
    for step in steps:
        given = leaves((step.args, step.kwargs))
        varies = any(isinstance(x, Tensor) for x in given) or not _buffers(given) <= fixed
        varies = (varies and _name(step) not in _NEEDS_ONLY_A_SHAPE) or _is_random(step)
        if varies or step.results is None or _buffers(step.results) & written:
            others.append(step)
        else:
            fixed |= _buffers(step.results)
            constants.append(step)
    return constants, others


def _assign_memory(steps: list[Step], sizes: list[int], lasting: set[int]) -> dict[int, Tensor]:
    """A buffer takes over the memory that was let go last, which is still in the cache."""
    memory = {buffer: torch.empty(sizes[buffer], dtype=torch.uint8) for buffer in lasting}
    free = defaultdict[int, list[Tensor]](list)
    for born, dying in _lifetimes(steps):
        for buffer in born - lasting:
            spare = free[sizes[buffer]]
            memory[buffer] = spare.pop() if spare else torch.empty(sizes[buffer], dtype=torch.uint8)
        for buffer in dying - lasting:
            free[sizes[buffer]].append(memory[buffer])
    return memory


def _lifetimes(steps: list[Step]) -> Iterator[tuple[set[int], set[int]]]:
    """For each step, the buffers that it is the first and the last to touch."""
    touched = [_buffers(step[1:]) for step in steps]
    last = {buffer: time for time, buffers in enumerate(touched) for buffer in buffers}
    for time, (step, buffers) in enumerate(zip(steps, touched, strict=True)):
        yield _buffers(step.results), {buffer for buffer in buffers if last[buffer] == time}


@cache
def _with_out(operation: OpOverload) -> OpOverload | None:
    """The same operation, writing to the tensor that it is given last."""

    def parameters(overload: OpOverload) -> list[tuple[str, str] | None]:
        return [None if x.is_out else (x.name, str(x.type)) for x in overload._schema.arguments]

    packet = operation.overloadpacket
    overloads = (getattr(packet, name) for name in packet.overloads())
    return next(
        (each for each in overloads if parameters(each) == [*parameters(operation), None]), None
    )


def _written_by(step: Step) -> list[Any]:
    parameters = step.operation._schema.arguments
    given = dict(zip((each.name for each in parameters), step.args, strict=False)) | step.kwargs
    return [given.get(each.name) for each in parameters if each.is_write]


def _buffers(nest: Any) -> set[int]:
    return {x.buffer for x in leaves(nest) if isinstance(x, Place)}


def _is_random(step: Step) -> bool:
    return torch.Tag.nondeterministic_seeded in step.operation.tags


def _name(step: Step) -> str:
    return str(step.operation.overloadpacket.__name__)
