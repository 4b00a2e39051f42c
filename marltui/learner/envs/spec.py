"""What a group observes and does, in one form for every family of envs. Needs no torch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marltui.config.sharing import check_partition
from marltui.errors import UsageError

Shapes = dict[str, tuple[int, ...]]
GroupMap = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Box:
    """A vector of continuous actions. In a group's spec, the bounds are `[agents, size]`."""

    low: NDArray[np.float32]
    high: NDArray[np.float32]

    @property
    def size(self) -> int:
        return int(self.low.shape[-1])

    def __repr__(self) -> str:
        return f"Box({self.size})"


@dataclass(frozen=True, repr=False)
class Choice:
    """One of `size` discrete actions."""

    size: int

    def __repr__(self) -> str:
        return f"Discrete({self.size})"


Heads = dict[str, Box | Choice]


class AgentSpec(NamedTuple):
    observation: Shapes
    action: Heads


@dataclass(frozen=True)
class GroupSpec:
    name: str
    agents: tuple[str, ...]
    observation: Shapes
    """For one agent. An entry is float32, or else uint8 pixels; it has at least one dimension."""
    action: Heads
    state: Shapes
    """The env's global state. Empty if it has none, or no group needs it."""


def group_by_name(agents: Sequence[str]) -> GroupMap:
    """Agents named `name_N` fall into group `name`, and the rest into `agents`."""
    groups: GroupMap = {}
    for agent in agents:
        numbered = re.fullmatch(r"([^/]+)_\d+", agent)
        groups.setdefault(numbered[1] if numbered else "agents", []).append(agent)
    return groups


def make_groups(
    agents: Mapping[str, AgentSpec], group_map: GroupMap, state: Shapes
) -> dict[str, GroupSpec]:
    check_partition(list(group_map.values()), list(agents), "task.group_map")
    groups = {}
    for name, members in group_map.items():
        first = agents[members[0]]
        for member in members:
            for part, own, other in zip(AgentSpec._fields, agents[member], first, strict=True):
                if repr(own) != repr(other):
                    raise UsageError(
                        f"The agents of group {name} differ in their {part}s: {members[0]} has "
                        f"{other} and {member} has {own}. Part them with task.group_map."
                    )
        heads = {head: _join([agents[m].action[head] for m in members]) for head in first.action}
        groups[name] = GroupSpec(name, tuple(members), first.observation, heads, state)
    return groups


def _join(heads: Sequence[Box | Choice]) -> Box | Choice:
    if boxes := [head for head in heads if isinstance(head, Box)]:
        return Box(np.stack([box.low for box in boxes]), np.stack([box.high for box in boxes]))
    return heads[0]
