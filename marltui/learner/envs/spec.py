"""What a group observes and does, in one form for all envs. This module needs no torch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marltui.config.sections.sharing import check_partition
from marltui.config.sections.tasks import BY_AGENT, GroupRule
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
    pixels: frozenset[str] = frozenset()
    """The entries of the agent's observation that are bytes."""


@dataclass(frozen=True)
class GroupSpec:
    name: str
    agents: tuple[str, ...]
    observation: Shapes
    """One agent's entries. Each is float32 or uint8 pixels, and has at least one dimension."""
    action: Heads
    state: Shapes
    """The env's global state, which is empty if the env has none or no group needs it."""
    own: Mapping[str, AgentSpec]
    """Each agent's spec, before it is padded to the largest of its group."""
    shaping: str | None = None
    """The key in `info` of a reward that is only for training."""

    def shaped_by(self, key: str) -> "GroupSpec":
        return replace(self, shaping=key)

    @property
    def choices(self) -> dict[str, int]:
        return {name: head.size for name, head in self.action.items() if isinstance(head, Choice)}

    @property
    def n_encoded(self) -> int:
        """The width of an agent's action, with each choice as one-hot."""
        return sum(head.size for head in self.action.values())

    def own_choices(self, agent: str) -> list[int]:
        """Where in the group's action mask each of the agent's own options is, head by head."""
        starts = dict(zip(self.choices, accumulate(self.choices.values(), initial=0), strict=False))
        heads = self.own[agent].action
        return [
            starts[name] + n for name in heads if name in starts for n in range(heads[name].size)
        ]

    def own_actions(self) -> NDArray[np.bool_]:
        """Returns the mask that leaves out padding. An agent that lacks a head has its option 0."""
        starts = [*accumulate(self.choices.values(), initial=0)]
        mask = np.zeros((len(self.agents), starts.pop()), bool)
        mask[:, starts] = True
        for row, agent in zip(mask, self.agents, strict=True):
            row[self.own_choices(agent)] = True
        return mask

    @property
    def spaces(self) -> dict[str, object]:
        """All that the group's networks are built from, in a form that can be compared."""
        bounds = [
            x.tolist()
            for box in self.action.values()
            if isinstance(box, Box)
            for x in (box.low, box.high)
        ]
        return {
            "agents": self.agents,
            "observations": self.observation,
            "state": self.state,
            "actions": repr(self.action),
            "bounds": bounds,
        }

    @property
    def padding_notices(self) -> list[str]:
        notices = []
        for part, filler in (("observation", "zeros"), ("action", "actions that it can't take")):
            kinds = {_described(getattr(own, part)): agent for agent, own in self.own.items()}
            if len(kinds) > 1:
                examples = "; ".join(f"{agent} has {kind}" for kind, agent in [*kinds.items()][:3])
                notices.append(
                    f"The agents of group {self.name} differ in their {part}s ({examples}), so "
                    f"each is padded with {filler}."
                )
        return notices


def group_by_name(agents: Sequence[str]) -> GroupMap:
    """Agents named `name_N` fall into group `name`, and the rest into `agents`."""
    groups: GroupMap = {}
    for agent in agents:
        numbered = re.fullmatch(r"([^/]+)_\d+", agent)
        groups.setdefault(numbered[1] if numbered else "agents", []).append(agent)
    return groups


def make_groups(
    agents: Mapping[str, AgentSpec],
    chosen: GroupMap | GroupRule | None,
    default: GroupMap,
    state: Shapes,
    earlier: GroupMap,
) -> dict[str, GroupSpec]:
    """`chosen` is the user's map. `earlier` is the run's order of agents so far, which is kept."""
    if not agents:
        raise UsageError("The env has no agents.")
    group_map = _spelled_out(chosen, list(agents)) if chosen else _parted(default, agents)
    check_partition(list(group_map.values()), list(agents), "task.group_map")
    if {k: set(x) for k, x in earlier.items()} == {k: set(x) for k, x in group_map.items()}:
        group_map = earlier
    return {
        name: _group(name, {x: agents[x] for x in members}, state)
        for name, members in group_map.items()
    }


def _spelled_out(chosen: GroupMap | GroupRule, agents: Sequence[str]) -> GroupMap:
    """A pattern takes the agents that no group names, and that no earlier pattern has taken."""
    if chosen == BY_AGENT:
        return {re.sub(r"[^\w-]", "_", agent): [agent] for agent in agents}
    if not isinstance(chosen, dict):
        return {"agents": list(agents)}
    taken = {entry for entries in chosen.values() for entry in entries}
    groups: GroupMap = {name: [] for name in chosen}
    for name, entries in chosen.items():
        for entry in entries:
            matches = [] if entry in agents else [x for x in agents if fnmatchcase(x, entry)]
            groups[name] += [x for x in matches if x not in taken] if matches else [entry]
            taken.update(matches)
    return groups


def _parted(groups: GroupMap, agents: Mapping[str, AgentSpec]) -> GroupMap:
    """Agents that no padding could make alike go to groups of their own, like `agent-2`."""
    parted: GroupMap = {}
    for name, members in groups.items():
        parts: list[list[str]] = []
        for agent in sorted(members):
            fits = (
                x
                for x in parts
                if not _clash({each: agents[each] for each in {x[0], x[-1], agent}})
            )
            if (part := next(fits, None)) is None:
                parts.append(part := [])
            part.append(agent)
        for number, part in enumerate(parts, 1):
            parted[f"{name}-{number}" if number > 1 else name] = [x for x in members if x in part]
    return parted


def _clash(agents: Mapping[str, AgentSpec]) -> str | None:
    kinds: dict[str, tuple[str, str]] = {}
    for agent, own in agents.items():
        entries = {
            name: f"{'pixels' if name in own.pixels else 'numbers'} in {len(shape)} dimensions"
            for name, shape in own.observation.items()
        }
        entries |= {
            k: "continuous" if isinstance(x, Box) else "discrete" for k, x in own.action.items()
        }
        for name, kind in entries.items():
            if (first := kinds.setdefault(name, (agent, kind)))[1] != kind:
                return f"{first[0]}'s {name} is {first[1]}, and {agent}'s is {kind}"
    return None


def _group(name: str, agents: dict[str, AgentSpec], state: Shapes) -> GroupSpec:
    if clash := _clash(agents):
        raise UsageError(f"In group {name}, {clash}. Part them with task.group_map.")
    observation: Shapes = {}
    for own in agents.values():
        for key, shape in own.observation.items():
            observation[key] = tuple(map(max, shape, observation.get(key, shape)))
    if not observation:
        raise UsageError(f"The agents of group {name} observe nothing that a network can take.")
    names = dict.fromkeys(head for own in agents.values() for head in own.action)
    heads = {head: _joined([own.action.get(head) for own in agents.values()]) for head in names}
    return GroupSpec(name, tuple(agents), observation, heads, state, agents)


def _joined(heads: Sequence[Box | Choice | None]) -> Box | Choice:
    """A Box is padded with parts whose bounds are both 0."""
    size = max(head.size for head in heads if head)
    if not any(isinstance(head, Box) for head in heads):
        return Choice(size)
    low, high = np.zeros((2, len(heads), size), np.float32)
    for agent, head in enumerate(heads):
        if isinstance(head, Box):
            low[agent, : head.size], high[agent, : head.size] = head.low, head.high
    return Box(low, high)


def _described(entries: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} {kind}" if len(entries) > 1 else str(kind) for name, kind in entries.items()
    )
