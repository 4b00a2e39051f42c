"""Where an iteration's time goes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._began = clock, clock()
        self.metrics = defaultdict[str, float](float)

    @property
    def elapsed(self) -> float:
        return self._clock() - self._began

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        began = self._clock()
        try:
            yield
        finally:
            self.metrics[f"time/{phase}"] += self._clock() - began
