"""A command that joins a queue starts with its own variables, and not with the dispatcher's."""

import json
import os
from contextlib import suppress
from pathlib import Path

from marltui import vault
from marltui.runs.run import Run


def leave_environment(run: Run) -> None:
    """Store the environment among the secrets, since it may hold some."""
    _path(run).unlink(missing_ok=True)
    vault.write_private(_path(run).name, json.dumps(dict(os.environ)))


def take_environment(run: Run) -> dict[str, str] | None:
    with suppress(OSError):
        variables: dict[str, str] = json.loads(_path(run).read_bytes())
        _path(run).unlink()
        return variables
    return None


def _path(run: Run) -> Path:
    return run.path.with_name(vault.FOLDER) / f"queued-{run.id}"
