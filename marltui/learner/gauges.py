"""Where an algorithm leaves values for the probes, without waiting for the device."""

from collections import defaultdict, deque
from typing import NamedTuple

import torch
from torch import Tensor

# Enough to average over, and few enough to keep whole.
LAST_UPDATES_KEPT = 16


class Reading(NamedTuple):
    """Both are `[samples, agents]`."""

    values: Tensor
    live: Tensor

    @property
    def counted(self) -> Tensor:
        return self.values[self.live]


class Gauges:
    def __init__(self) -> None:
        self._first: dict[str, Reading] = {}
        self._last = defaultdict[str, deque[Reading]](lambda: deque(maxlen=LAST_UPDATES_KEPT))

    def __contains__(self, name: str) -> bool:
        return name in self._first

    def note(self, live: Tensor, **noted: Tensor) -> None:
        for name, values in noted.items():
            reading = Reading(values.detach(), live)
            self._first.setdefault(name, reading)
            self._last[name].append(reading)

    def first(self, name: str) -> Reading:
        """From before the iteration's first update."""
        return Reading(*(x.flatten(0, -2) for x in self._first[name]))

    def last(self, name: str) -> Reading:
        columns = zip(*self._last[name], strict=True)
        return Reading(*(torch.cat([x.flatten(0, -2) for x in column]) for column in columns))

    def clear(self) -> None:
        self._first.clear()
        self._last.clear()
