"""Doing a step that keeps coming back from a capture of it: a CUDA graph, or on a CPU a tape."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marltui.errors import one_line
from marltui.learner.acceleration.graph import Graph
from marltui.learner.acceleration.trace import Trace, peak_bytes
from marltui.learner.noise import Supplied
from marltui.learner.tensors import ResultT, builder_of, leaves, map_tensors

# By then the optimizer has its state, and a shape that seldom comes isn't worth a graph.
CALLS_BEFORE_GRAPH = 8
MOST_GRAPHS_OF_A_STEP, MOST_GRAPHS = 4, 16  # since each keeps its memory
# A step that needs more than this spends its time in the kernels.
MOST_BYTES = {"cpu": 64 * 2**20, "cuda": 512 * 2**20}


class Capture:
    def __init__(self, inputs: list[Tensor], player: Any, noise: Supplied) -> None:
        self.replay: Callable[[], None] = player.replay
        self._inputs, self._noise = inputs, noise
        self._rebuild = builder_of(player.outputs)
        self._outputs = leaves(player.outputs)
        # Many outputs are the same tensor, or empty.
        windows = [(x.data_ptr(), x.shape, x.stride(), x.dtype) for x in self._outputs]
        self._firsts = [windows.index(window) for window in windows]
        self._copied = [n for n in set(self._firsts) if self._outputs[n].numel()]
        self._filled = [n for n, x in enumerate(inputs) if x.numel()]

    def __call__(self, inputs: list[Tensor]) -> Any:
        for place in self._filled:
            self._inputs[place].copy_(inputs[place])
        self._noise.renew()
        self.replay()
        return self.results()

    def results(self) -> Any:
        copies = self._outputs.copy()
        for place in self._copied:
            copies[place] = copies[place].clone()
        return self._rebuild(map(copies.__getitem__, self._firsts))


class Capturer:
    """A `StepRunner` for some steps of one group.

    A graph gives the same bits as a direct call, and a tape rounds otherwise. So on a CPU it is the
    run's progress alone that says which is used, and a resumed run rounds as the unbroken one does.
    """

    def __init__(
        self,
        device: torch.device,
        layout: Callable[[], object],
        give_up: Callable[[str], None],
        is_due: Callable[[], bool] = lambda: True,
    ) -> None:
        """Captures hold while `layout` gives the same. `give_up` hears why there are none."""
        self._device, self.layout, self.give_up, self._is_due = device, layout, give_up, is_due
        self._captured_in: Hashable = None
        self._calls = Counter[Hashable]()
        self.captures: dict[tuple[Hashable, Hashable], Capture | None] = {}
        self._given_up = False

    def __call__(self, function: Callable[..., ResultT], inputs: Any, *options: Any) -> ResultT:
        given = leaves(inputs)
        kind = options, tuple(tensor.shape for tensor in given)
        if capture := self.ready(kind):
            return capture(given)  # type: ignore[no-any-return]

        # Laid out as in a capture, so that sums round alike whenever a run was resumed.
        inputs = map_tensors(Tensor.contiguous, inputs)
        if kind in self.captures or self._given_up or not self._should_capture(kind):
            return function(inputs, *options)
        own = map_tensors(_copy, inputs)
        return self._capture(kind, partial(function, own, *options), leaves(own))

    def ready(self, kind: tuple[Hashable, Hashable]) -> Capture | None:
        """A kind is a step's options and the shapes of its inputs."""
        if (layout := self.layout()) != self._captured_in:
            self._captured_in, self._calls, self.captures = layout, Counter(), {}
        return self.captures.get(kind) if self._is_due() else None

    def _should_capture(self, kind: tuple[Hashable, Hashable]) -> bool:
        if self._device.type == "cpu" or not self._is_due():
            return self._is_due()
        self._calls[kind] += 1
        shapes = sum(options == kind[0] for options, _ in self.captures)
        has_room = shapes < MOST_GRAPHS_OF_A_STEP and len(self.captures) < MOST_GRAPHS
        return has_room and self._calls[kind] > CALLS_BEFORE_GRAPH

    def _capture(self, kind: Any, function: Callable[[], ResultT], inputs: list[Tensor]) -> ResultT:
        """The step is taken once, whatever comes of the capture."""
        on_cpu, noise = self._device.type == "cpu", Supplied()

        def call() -> ResultT:
            with noise.in_use():
                return function()

        with Trace(self._device, undoable=on_cpu) as trace:
            result = call()
        outputs, result = trace.describe(result), map_tensors(_copy, result)
        obstacle, most = trace.obstacle, MOST_BYTES[self._device.type]
        if not obstacle and trace.has_left_state(outputs):
            self._calls["state", kind] += 1
            if self._calls["state", kind] == 1:
                return result
            obstacle = "it keeps a tensor that it has made"
        self.captures[kind] = None
        if not obstacle and peak_bytes(trace) <= most:
            try:
                player = _tape(trace, outputs) if on_cpu else Graph(call, self._device)
            except Exception as error:
                obstacle = one_line(error)
            else:
                self.captures[kind] = capture = Capture(inputs, player, noise)
                if on_cpu:
                    trace.undo()
                    capture.replay()
                    result = capture.results()
        if obstacle:
            self._given_up = True
            self.give_up(obstacle)
        return result


def _tape(trace: Trace, outputs: Any) -> Any:
    from marltui.learner.acceleration.tape import Tape  # which loads LLVM

    return Tape(trace, outputs, MOST_BYTES["cpu"])


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone()
