"""Doing a step that keeps coming back from a capture of it: a CUDA graph, or on a CPU a tape."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marltui.errors import one_line
from marltui.learner.acceleration.graph import Graph
from marltui.learner.acceleration.tape import Tape, peak_bytes
from marltui.learner.acceleration.trace import Trace
from marltui.learner.tensors import ResultT, builder_of, leaves, map_tensors

# By then the optimizer has its state, and a shape that seldom comes isn't worth a capture.
CALLS_BEFORE_CAPTURE = 8
MOST_SHAPES, MOST_CAPTURES = 4, 16  # of one phase, and of all
# A capture keeps its memory. A step that needs more than this spends its time in the kernels.
MOST_BYTES = {"cpu": 48 * 2**20, "cuda": 512 * 2**20}


class Capture:
    def __init__(self, inputs: list[Tensor], player: Graph | Tape) -> None:
        self.inputs, self.player = inputs, player
        self._rebuild = builder_of(player.outputs)
        self._outputs = leaves(player.outputs)
        # Many outputs are the same tensor, or empty.
        windows = [(x.data_ptr(), x.shape, x.stride(), x.dtype) for x in self._outputs]
        self._firsts = [windows.index(window) for window in windows]
        self._copied = [n for n in set(self._firsts) if self._outputs[n].numel()]

    def __call__(self, inputs: list[Tensor]) -> Any:
        for own, given in zip(self.inputs, inputs, strict=True):
            if own.numel():
                own.copy_(given)
        self.player.replay()
        copies = self._outputs.copy()
        for place in self._copied:
            copies[place] = copies[place].clone()
        return self._rebuild(map(copies.__getitem__, self._firsts))


class Capturer:
    """A `StepRunner` for one step of one group."""

    def __init__(
        self,
        device: torch.device,
        layout: Callable[[], object],
        give_up: Callable[[str], None],
    ) -> None:
        """Captures hold while `layout` gives the same. `give_up` hears why there are none."""
        self._device, self._layout, self._give_up = device, layout, give_up
        self._captured_in: Hashable = None
        self._calls = Counter[Hashable]()
        self.captures: dict[tuple[Hashable, Hashable], Capture | None] = {}
        self._given_up = False

    def __call__(self, function: Callable[..., ResultT], inputs: Any, *options: Any) -> ResultT:
        if (layout := self._layout()) != self._captured_in:
            self._captured_in, self._calls, self.captures = layout, Counter(), {}
        given = leaves(inputs)
        kind = options, tuple(tensor.shape for tensor in given)
        if capture := self.captures.get(kind):
            return capture(given)  # type: ignore[no-any-return]

        # Laid out as in a capture, so that sums round alike whenever a run was resumed.
        inputs = map_tensors(Tensor.contiguous, inputs)
        shapes = sum(own == options for own, _ in self.captures)
        full = shapes == MOST_SHAPES or len(self.captures) == MOST_CAPTURES
        if kind in self.captures or full or self._given_up:
            return function(inputs, *options)
        self._calls[kind] += 1
        if self._calls[kind] <= CALLS_BEFORE_CAPTURE:
            return function(inputs, *options)
        own = map_tensors(_copy, inputs)
        result, self.captures[kind] = self._capture(partial(function, own, *options), leaves(own))
        return result

    def _capture(
        self, call: Callable[[], ResultT], inputs: list[Tensor]
    ) -> tuple[ResultT, Capture | None]:
        """The call is made once, for real, whatever comes of the capture."""
        with Trace(self._device) as trace:
            result = call()
        obstacle, player = trace.obstacle, None
        outputs, result = trace.describe(result), map_tensors(_copy, result)
        if not obstacle and peak_bytes(trace) <= MOST_BYTES[self._device.type]:
            try:
                player = (
                    Graph(call, self._device)
                    if self._device.type == "cuda"
                    else Tape(trace, outputs)
                )
            except Exception as error:
                obstacle = one_line(error)
        if obstacle:
            self._given_up = True
            self._give_up(obstacle)
        return result, Capture(inputs, player) if player else None


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone()
