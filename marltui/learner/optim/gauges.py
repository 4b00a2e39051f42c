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


Readings = dict[str, list[Reading]]


class Gauges:
    def __init__(self) -> None:
        self._noted: Readings = {}
        self._first: dict[str, Reading] = {}
        self._last = defaultdict[str, deque[Reading]](lambda: deque(maxlen=LAST_UPDATES_KEPT))

    def __contains__(self, name: str) -> bool:
        return name in self._first

    def note(self, live: Tensor, **noted: Tensor) -> None:
        """They count only once they are taken and kept, since a pass may be tried again."""
        for name, values in noted.items():
            self._noted.setdefault(name, []).append(Reading(values.detach(), live))

    def take(self) -> Readings:
        noted, self._noted = self._noted, {}
        return noted

    def keep(self, readings: Readings) -> None:
        for name, pieces in readings.items():
            self._first.setdefault(name, pieces[0])
            self._last[name] += pieces

    def first(self, name: str) -> Reading:
        """From before the iteration's first update."""
        return Reading(*(x.flatten(0, -2) for x in self._first[name]))

    def last(self, name: str) -> Reading:
        columns = zip(*self._last[name], strict=True)
        return Reading(*(torch.cat([x.flatten(0, -2) for x in column]) for column in columns))

    def clear(self) -> None:
        self._first.clear()
        self._last.clear()
