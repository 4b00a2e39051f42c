"""What a viewer can work out about a change without the learner."""

import shlex
from typing import Any, NamedTuple

from marltui import formatting
from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Set, Share, Stop
from marltui.config.dotted import as_override
from marltui.config.sharing import block_of_each, groups_to_switch, merging_agent
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.runs.forecast import Forecast
from marltui.runs.run import Run
from marltui.runs.status import Status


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


def check_command(run: Run, command: Command) -> None:
    """Before it is sent, so that a mistake doesn't wait for the end of an iteration."""
    if (status := run.status()).external is None:
        if isinstance(command, Set):
            _check_settings(run, command)
    elif not isinstance(command, Pause | Resume | Checkpoint | Set | Stop | Kill):
        run.require_networks()
    elif isinstance(command, Set) and not status.pid:
        raise MarltuiError(f"The command of {run.id} isn't running, so it can't take a setting.")


def _check_settings(run: Run, command: Set) -> None:
    from marltui.config import live
    from marltui.config.compose import with_settings
    from marltui.config.request import group_at

    run.require_networks()
    config, values, group = run.config(), command.values, command.group
    choices = [key for key in values if group_at(key)]
    if not choices:
        with_settings(config, values, group)
    typed = shlex.join(f"{key}={as_override(value)}" for key, value in values.items())
    for key in values:
        if key.startswith("experiment.share_policy_params"):
            raise MarltuiError(f"Switch sharing with: marltui share {run.id} on|off|auto")
        if not live.can_fork(key, config) or key in choices:
            file = shlex.quote(str(run.path / "config.yaml"))
            raise MarltuiError(
                f"{key} can't change live, nor with `marltui fork`, since the weights depend on "
                f"it. Start anew: marltui launch --config {file} {typed}"
            )
        if not live.is_live(key, config):
            if group is not None:
                typed = shlex.join(
                    f"{live.places_of(k, group, config)[0]}={as_override(v)}"
                    for k, v in values.items()
                )
            raise MarltuiError(
                f"{key} can't change live. This would do it: marltui fork {run.id} {typed}"
            )


def replay_config(run: Run) -> tuple[dict[str, Any], list[str]]:
    """The launch config with every change as a schedule, and the keys that a schedule can't set."""
    from marltui.config.live import is_live
    from marltui.config.request import read_overrides
    from marltui.config.schedule import entry_for

    run.require_networks()
    config, progress = run.launch_config(), run.progress()
    schedule, left_out = [], []
    for change in progress.changes:
        if isinstance(command := change.command, Resume):
            pairs = read_overrides(command.overrides).values
            # A fork onto other task settings drops the episodes under way, which `set` doesn't.
            live = {k: x for k, x in pairs if is_live(k, config) and not k.startswith("task.")}
            left_out += [key for key, _ in pairs if key not in live]
            command = Set(values=live)
        if command != Set(values={}) and change.callback is None:  # which makes its own again
            schedule.append(entry_for(change.iteration, command))
    to_come = [entry for entry in config["schedule"] if entry["iteration"] > progress.iteration]
    return config | {"schedule": schedule + to_come}, left_out
