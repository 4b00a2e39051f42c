"""Giving a reset of one env the random numbers that the env had in a reset of all."""

import sys
from collections import deque
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.compiled.obstacle import ObstacleError, callers, is_the_simulators
from marltui.learner.torch_private import DispatchMode


class Drawn(NamedTuple):
    distribution: tuple[Any, ...]
    numbers: Tensor


class _DrawListener(DispatchMode):
    """VMAS's helpers draw places until all envs have a free one, and so draw more for more envs.

    The draws of one call of such a helper form a series, of which one env may need only the first.
    """

    def __init__(self) -> None:
        super().__init__()
        self._helper: FrameType | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in func.tags:
            frame, earlier = next(callers(sys._getframe())), self._helper
            self._helper = frame if is_the_simulators(frame.f_code.co_filename) else None
            parameters = (x for x in args if isinstance(x, int | float))
            self.hear(Drawn((func.overloadpacket, *parameters), result), frame is not earlier)
        return result

    def hear(self, drawn: Drawn, begins_a_series: bool) -> None:
        raise NotImplementedError


class DrawRecorder(_DrawListener):
    def __init__(self, n_envs: int) -> None:
        super().__init__()
        self._n_envs = n_envs
        self.series: list[list[Drawn]] = []

    def hear(self, drawn: Drawn, begins_a_series: bool) -> None:
        is_an_order = drawn.distribution[0] is torch.ops.aten.randperm
        if is_an_order or drawn.numbers.shape[:1] != (self._n_envs,):
            raise ObstacleError("a reset makes one random choice for all envs")
        self.series += [[]] * begins_a_series
        self.series[-1].append(drawn._replace(numbers=drawn.numbers.clone()))


class DrawPlayer(_DrawListener):
    def __init__(self, series: list[list[Drawn]], index: int) -> None:
        super().__init__()
        self._series, self._index, self._left = deque(series), index, deque[Drawn]()

    def hear(self, drawn: Drawn, begins_a_series: bool) -> None:
        if begins_a_series:
            self._left = deque(self._series.popleft() if self._series else [])
        if self._left and (recorded := self._left.popleft()).distribution == drawn.distribution:
            for numbers in (recorded.numbers[self._index], recorded.numbers):
                if numbers.numel() == drawn.numbers.numel():
                    drawn.numbers.copy_(numbers.reshape(drawn.numbers.shape))
                    return
        raise ObstacleError("a reset of one env draws other random numbers than a reset of all")
