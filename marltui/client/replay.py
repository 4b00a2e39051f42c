"""The config that trains a run over again, with all that was done to it."""

from typing import Any

from marltui.config.commands import Resume, Set
from marltui.runs.run import Run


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
