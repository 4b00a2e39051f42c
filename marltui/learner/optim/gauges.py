"""Where an algorithm leaves values for the probes, without waiting for the device."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.tensors import masked_mean

# Enough to average over, and few enough to keep whole.
LAST_UPDATES_KEPT = 16


class Measured(NamedTuple):
    """A metric, and whether there was anything to measure it on."""

    value: Tensor
    exists: Tensor


def as_numbers(metrics: Mapping[str, Tensor | float | Measured]) -> dict[str, float]:
    return {
        key: float(x.value if isinstance(x, Measured) else x)
        for key, x in metrics.items()
        if not isinstance(x, Measured) or x.exists
    }


class Reading(NamedTuple):
    """Both are `[samples, agents]`."""

    values: Tensor
    live: Tensor

    def mean(self, function: Callable[[Tensor], Tensor] = lambda x: x) -> "Measured":
        return Measured(masked_mean(function(self.values), self.live), self.live.any())

    def variance(self) -> Tensor:
        mean = self.mean().value
        return self.mean(lambda x: (x - mean).square()).value


Readings = dict[str, list[Reading]]


class Notes(NamedTuple):
    readings: Readings
    logged: dict[str, list[Tensor]]


class Gauges:
    _noted: Notes

    def __init__(self) -> None:
        self.clear()

    def __contains__(self, name: str) -> bool:
        return name in self._first

    def note(self, live: Tensor, **noted: Tensor) -> None:
        """Readings count only once they are taken and kept, since a pass may be tried again."""
        for name, values in noted.items():
            self._noted.readings.setdefault(name, []).append(Reading(values.detach(), live))

    def log(self, name: str, value: Tensor | float) -> None:
        mean = torch.as_tensor(value).detach().float().mean()
        self._noted.logged.setdefault(name, []).append(mean)

    def take(self) -> Notes:
        noted, self._noted = self._noted, Notes({}, {})
        return noted

    def keep(self, notes: Notes) -> None:
        for name, pieces in notes.readings.items():
            self._first.setdefault(name, pieces[0])
            self._last[name] += pieces
        for name, values in notes.logged.items():
            self._logged[name] += values

    def means(self) -> dict[str, Tensor]:
        """Of what was logged."""
        self.keep(self.take())
        return {name: torch.stack(values).mean() for name, values in self._logged.items()}

    def first(self, name: str) -> Reading:
        """From before the iteration's first update."""
        return Reading(*(x.flatten(0, -2) for x in self._first[name]))

    def last(self, name: str) -> Reading:
        columns = zip(*self._last[name], strict=True)
        return Reading(*(torch.cat([x.flatten(0, -2) for x in column]) for column in columns))

    def clear(self) -> None:
        self._noted = Notes({}, {})
        self._first: dict[str, Reading] = {}
        self._last = defaultdict[str, deque[Reading]](lambda: deque(maxlen=LAST_UPDATES_KEPT))
        self._logged = defaultdict[str, list[Tensor]](list)
