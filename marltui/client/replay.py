"""The config that trains a run over again, with all that was done to it."""

from typing import Any

from marltui.config.commands import Resume, Set
from marltui.config.reading.migration import masked_config
from marltui.runs.run import Run


def shown_config(run: Run, replay: bool) -> tuple[dict[str, Any], list[str]]:
    """The present config or the replay's, in the form that can be launched and passed on."""
    values, left_out = replay_config(run) if replay else (run.config(), [])
    return masked_config(values), left_out


def later_code(run: Run) -> list[int]:
    """The iterations at which it took new code, once it had begun to train."""
    changes = (x for x in run.progress().changes if x.iteration)
    return [x.iteration for x in changes if isinstance(x.command, Resume) and x.command.code]


def replay_config(run: Run) -> tuple[dict[str, Any], list[str]]:
    """The launch config with every change as a schedule, and the keys that a schedule can't set."""
    from marltui.config.live import is_live
    from marltui.config.reading.request import read_overrides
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
    has_begun = progress.iteration or any(x.scheduled is not None for x in progress.changes)
    to_come = [
        x for x in config["schedule"] if x["iteration"] > progress.iteration or not has_begun
    ]
    return config | {"schedule": schedule + to_come}, left_out
