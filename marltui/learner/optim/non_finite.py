"""A NaN or an infinity: where it first appeared, and what is done about it.

A lone one is passed over, and more end the run.
"""

import math
from functools import reduce
from operator import add
from typing import Any

from torch import Tensor

from marltui.errors import MarltuiError
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors


class NonFiniteError(MarltuiError):
    def __init__(self, group: str, place: str, agents: list[str], batch: Any) -> None:
        """`agents` is empty where the value belongs to none of them. `batch` is what led to it."""
        self.group, self.place, self.agents, self.batch = group, place, agents, batch
        owner = f"{', '.join(agents)} in " if agents else ""
        super().__init__(
            f"A NaN or an infinity first appeared in the {place} of {owner}group {group}."
        )

    @property
    def keys(self) -> list[str]:
        """In the metrics, where the health rules find it."""
        place = self.place.replace("/", ".")
        return [f"non_finite/{self.group}/{place}/{agent}" for agent in self.agents or ["-"]]


def require_finite(spec: GroupSpec, values: Tensors, batch: Any) -> None:
    """Each of the `values` is `[batch, agents, ...]`, or has an agent dimension of 1."""
    floats = {place: x.detach() for place, x in values.items() if x.is_floating_point()}
    # This runs at every step, and a sum is the quickest test.
    if not floats or math.isfinite(reduce(add, map(Tensor.sum, floats.values()))):
        return
    for place, tensor in floats.items():
        if (bad := ~tensor.isfinite().transpose(0, 1).flatten(1).all(1)).any():
            raise NonFiniteError(spec.name, place, agents_where(spec, bad), batch)


def agents_where(spec: GroupSpec, mask: Tensor) -> list[str]:
    if len(mask) != len(spec.agents):
        return []
    return [agent for agent, chosen in zip(spec.agents, mask.tolist(), strict=True) if chosen]


# Twice may be chance. A clean iteration starts the count again.
MOST_IN_A_ROW = 3


class KeptComingError(MarltuiError):
    pass


class Incidents:
    def __init__(self) -> None:
        self.in_a_row = 0
        self.latest: list[tuple[NonFiniteError, str]] = []
        """This iteration's incidents, each with what was done about it."""
        self._hopeless = False

    def begin_iteration(self) -> None:
        self.latest, self._hopeless = [], False

    def add(self, error: NonFiniteError, outcome: str, *, hopeless: bool = False) -> None:
        # Several groups that meet one in the same iteration don't make a row.
        same_group = any(earlier.group == error.group for earlier, _ in self.latest)
        self.in_a_row += same_group or not self.latest
        self.latest.append((error.with_traceback(None), outcome))
        self._hopeless |= hopeless

    def end_iteration(self) -> dict[str, float]:
        if not self.latest:
            self.in_a_row = 0
        return {key: 1 for error, _ in self.latest for key in error.keys}

    def raise_if_too_many(self) -> None:
        if self.latest and (self._hopeless or self.in_a_row >= MOST_IN_A_ROW):
            raise KeptComingError(
                f"{self.latest[-1][0]} It kept coming, and never reached the weights."
            )


def as_state(batch: Any) -> Any:
    """A nest of named tuples as plain dicts, so that its tensors are saved under their names."""
    if hasattr(batch, "_asdict"):
        batch = batch._asdict()
    if isinstance(batch, dict):
        return {name: as_state(part) for name, part in batch.items()}
    return [as_state(part) for part in batch] if isinstance(batch, list | tuple) else batch
