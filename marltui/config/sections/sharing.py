"""Parameter sharing as a partition of a group's agents into blocks, one set of weights each."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from marltui.errors import UsageError, suggest

Sharing = bool | list[list[str]]
"""One block (true), a block per agent (false), or blocks of agent names."""
SharingSetting = Sharing | Literal["auto"]
"""Under `auto` a group begins shared, and follows the advice of `health/sharing.py`."""
MOST_PAIRED = 16
"""Of a group's agents, so many have their agreement measured."""


def parse_sharing(text: str) -> SharingSetting:
    """Read `on`, `off`, `auto`, or blocks like `a,b/c,d`."""
    if text == "auto":
        return "auto"
    if text in ("on", "off"):
        return text == "on"
    blocks = [[agent.strip() for agent in block.split(",")] for block in text.split("/")]
    if blocks == [[text]] or not all(all(block) for block in blocks):
        raise UsageError(f"Sharing is on, off, auto, or blocks like a,b/c,d; not {text!r}.")
    return blocks


def with_whole_names(blocks: list[list[str]], agents: Sequence[str]) -> list[list[str]]:
    """Where `parse_sharing` has cut a name at a `/` or a comma of its own."""
    if {agent for block in blocks for agent in block} <= {*agents}:
        return blocks
    names = "|".join(map(re.escape, sorted(agents, key=len, reverse=True)))
    text = "/".join(",".join(block) for block in blocks)
    whole: list[list[str]] = [[]]
    for name, separator in re.findall(rf"((?:{names})(?=[,/]|$)|[^,/]+)([,/]?)", text):
        whole[-1].append(name)
        whole += [[]] if separator == "/" else []
    return whole


def sharing_by_group(
    setting: bool | Literal["auto"] | Mapping[str, SharingSetting], groups: Sequence[str]
) -> dict[str, SharingSetting]:
    """Spell out `share_policy_params` for every group. A mapping shares those that it omits."""
    if not isinstance(setting, Mapping):
        return dict.fromkeys(groups, setting)
    for group in setting:
        check_group(group, groups)
    return {group: setting.get(group, True) for group in groups}


def check_group(group: str, groups: Sequence[str]) -> None:
    if group not in groups:
        raise UsageError(f"There is no group {group!r}. {suggest(group, groups)}")


def check_partition(blocks: Sequence[Sequence[str]], agents: Sequence[str], subject: str) -> None:
    """Refuse blocks unless they hold every agent once, and nobody else."""
    if not all(blocks):
        raise UsageError(f"{subject} has an empty list of agents.")
    named = Counter(agent for block in blocks for agent in block)
    for agent, times in named.items():
        if agent not in agents:
            raise UsageError(
                f"{subject} names an unknown agent {agent!r}. {suggest(agent, agents)}"
            )
        if times > 1:
            raise UsageError(f"{subject} names {agent} more than once.")
    if missing := [agent for agent in agents if agent not in named]:
        raise UsageError(f"{subject} leaves out {', '.join(missing)}.")


def block_of_each(sharing: Sharing, agents: Sequence[str]) -> tuple[int, ...]:
    """Each agent's block, numbered by first appearance so that equal partitions compare equal."""
    if isinstance(sharing, bool):
        return (0,) * len(agents) if sharing else tuple(range(len(agents)))
    check_partition(sharing, agents, "The sharing")
    ordered = sorted(sharing, key=lambda block: min(map(agents.index, block)))
    numbers = {agent: number for number, block in enumerate(ordered) for agent in block}
    return tuple(numbers[agent] for agent in agents)


def groups_to_switch(
    sharing: SharingSetting, group: str | None, agents: Mapping[str, Sequence[str]]
) -> list[str]:
    """The one that is named; else the one whose agents the blocks name; else all."""
    if group is not None:
        check_group(group, list(agents))
        return [group]
    if not isinstance(sharing, list):
        return list(agents)
    named = {agent for block in sharing for agent in block}
    return [max(agents, key=lambda name: len(named.intersection(agents[name])))]


def check_merge(merge: str) -> None:
    if merge not in ("distill", "mean") and not merge.startswith("agent="):
        raise UsageError(f"Merging is by distill, mean or agent=NAME; not {merge!r}.")


def merging_agent(merge: str, agents: Sequence[str]) -> str | None:
    """The agent that `agent=NAME` names."""
    check_merge(merge)
    if not merge.startswith("agent="):
        return None
    if (agent := merge.removeprefix("agent=")) not in agents:
        raise UsageError(f"There is no agent {agent!r} to merge into. {suggest(agent, agents)}")
    return agent
