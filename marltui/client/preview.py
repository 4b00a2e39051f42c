"""What a viewer can work out about a switch of sharing without the learner."""

from typing import NamedTuple

from marltui import formatting
from marltui.config.commands import Share
from marltui.config.sections.sharing import block_of_each, groups_to_switch, merging_agent
from marltui.errors import MarltuiError
from marltui.runs.control.status import Status
from marltui.runs.state.forecast import Forecast


class Preview(NamedTuple):
    parameters_before: int
    parameters_after: int
    bytes_before: int
    bytes_after: int
    snd: float
    merges: bool
    warning: str | None

    def __str__(self) -> str:
        return (
            f"{self.parameters_before:,} to {self.parameters_after:,} parameters, "
            f"{formatting.memory(self.bytes_before)} to {formatting.memory(self.bytes_after)} with "
            "gradients and optimizer state. "
            f"The agents are {formatting.number(self.snd)} apart (SND)."
        ) + (f" {self.warning}" if self.warning else "")


def preview(status: Status, command: Share) -> dict[str, Preview]:
    agents = {name: group.agents for name, group in status.groups.items()}
    command = command.among(agents)
    switching = groups_to_switch(command.sharing, command.group, agents)
    merging_agent(command.merge, [agent for name in switching for agent in agents[name]])
    previews, growth = {}, 0
    for name in switching:
        group = status.groups[name]
        if not group.policy_parameters:
            raise MarltuiError(f"{status.id} has no networks to switch.")
        if not group.switchable:
            raise MarltuiError(
                f"Group {name} uses dico, which always has a deviation for each agent."
            )
        wanted = group.share_policy_params if command.sharing == "auto" else command.sharing
        old, new = (block_of_each(s, group.agents) for s in (group.share_policy_params, wanted))
        before, after = max(old) + 1, max(new) + 1
        growth += group.policy_bytes // before * (after - before)
        previews[name] = Preview(
            group.policy_parameters,
            group.policy_parameters // before * after,
            group.policy_bytes,
            group.policy_bytes // before * after,
            group.snd,
            merges=len(set(zip(old, new, strict=True))) > after,
            warning=_shortage(status.memory, growth),
        )
    return previews


def _shortage(forecast: Forecast | None, growth: int) -> str | None:
    """From the room that the learner last saw. It looks again when it makes the switch."""
    if forecast is None or growth <= 0:
        return None
    device = "gpu" if forecast.gpu.get("weights") else "host"
    peak, room = getattr(forecast, f"{device}_peak") + growth, getattr(forecast, f"{device}_room")
    if room is None or peak <= room:
        return None
    return (
        f"That may not fit: the run would peak at {formatting.memory(peak)}, with room for "
        f"{formatting.memory(room)}."
    )
