"""The random numbers of marltui's own algorithms. A user's code keeps torch's global generator."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import torch
from torch import Tensor

from marltui.learner.tensors import send
from marltui.learner.torch_private import without_dispatch_modes


class Source(Protocol):
    def draw(self, method: str, shape: Sequence[int], like: Tensor) -> Tensor:
        """`method` is the tensor's own, such as `normal_`. `like` gives the type and the device."""


class Stream:
    """A generator for each device. Without one, a device's numbers come from its global one."""

    def __init__(self, generators: dict[torch.device, torch.Generator]) -> None:
        self.generators = generators

    def draw(self, method: str, shape: Sequence[int], like: Tensor) -> Tensor:
        return self.fill(method, like.new_empty(shape))

    def fill(self, method: str, numbers: Tensor) -> Tensor:
        generator = self.generators.get(numbers.device)
        if generator and method == "exponential_":  # torch's own takes ten times as long on a CPU
            return numbers.uniform_(generator=generator).clamp_min_(1e-30).log_().neg_()
        filled: Tensor = getattr(numbers, method)(**{"generator": generator} if generator else {})
        return filled


class DrawnAhead:
    """The draws of a batch's steps, all at once, in tensors that stay in place for a capture."""

    def __init__(self, time: Tensor, n_steps: int) -> None:
        """`time` says which step's turn it is."""
        self._time, self._n_steps, self._position = time, n_steps, 0
        self._drawn: dict[tuple[object, ...], tuple[str, Tensor]] = {}

    def draw(self, method: str, shape: Sequence[int], like: Tensor) -> Tensor:
        key = self._position, method, *shape, like.dtype, like.device
        self._position += 1
        if key not in self._drawn:
            with without_dispatch_modes():  # or a trace would take the numbers for the step's own
                self._drawn[key] = method, _stream.get().draw(method, [self._n_steps, *shape], like)
        return self._drawn[key][1].index_select(0, send(self._time, like.device))[0]

    def renew(self) -> None:
        for method, numbers in self._drawn.values():
            _stream.get().fill(method, numbers)

    def in_use(self) -> AbstractContextManager[None]:
        """Around one step."""
        self._position = 0
        return _setting(_nearest, self)


class Supplied:
    """The draws of one captured step, which are made before each replay."""

    def __init__(self) -> None:
        self._drawn: list[tuple[str, Tensor]] = []
        self._supplier, self._position = _source(), 0

    def draw(self, method: str, shape: Sequence[int], like: Tensor) -> Tensor:
        if self._position == len(self._drawn):
            with without_dispatch_modes():
                self._drawn.append((method, self._supplier.draw(method, shape, like).clone()))
        self._position += 1
        return self._drawn[self._position - 1][1]

    def renew(self) -> None:
        for method, numbers in self._drawn:
            numbers.copy_(_source().draw(method, numbers.shape, numbers))

    def in_use(self) -> AbstractContextManager[None]:
        """Around the call that is captured."""
        self._position = 0
        return _setting(_nearest, self)


_GLOBAL = Stream({})
_stream = ContextVar("stream", default=_GLOBAL)
_nearest = ContextVar[Source | None]("nearest", default=None)


def drawing_from(stream: Stream | None) -> AbstractContextManager[None]:
    """With None, from the global generators."""
    return _setting(_stream, stream or _GLOBAL)


def normal(like: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    return _source().draw("normal_", like.shape if shape is None else shape, like)


def uniform(like: Tensor) -> Tensor:
    return _source().draw("uniform_", like.shape, like)


def exponential(like: Tensor) -> Tensor:
    return _source().draw("exponential_", like.shape, like)


def permutation(size: int, device: torch.device | str = "cpu") -> Tensor:
    generator = _stream.get().generators.get(torch.device(device))
    return torch.randperm(size, generator=generator, device=device)


def _source() -> Source:
    return _nearest.get() or _stream.get()


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
