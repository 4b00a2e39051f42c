"""What a viewer can refuse without asking the learner."""

import shlex

from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Set, Stop
from marltui.config.dotted import as_override
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.runs.run import Run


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
    from marltui.config.composing.compose import with_settings
    from marltui.config.reading.request import group_at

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
            code = " (with --new-code for your code as it is now)" * run.code.folder.exists()
            raise MarltuiError(
                f"{key} can't change live, nor with `marltui fork`, since the weights depend on "
                f"it. Start anew: marltui launch --config {file} {typed}{code}"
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
