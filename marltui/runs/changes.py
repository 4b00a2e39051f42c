"""How a run has been steered. A checkpoint holds this too, so going back to one undoes the rest."""

from typing import Any

from marltui.config.commands import AnyCommand
from marltui.runs.files import Record


class Change(Record):
    iteration: int
    command: AnyCommand
    """A `Resume` stands for the overrides of a resume or a fork."""
    undo: str | None = None
    """The checkpoint from just before it."""
    scheduled: int | None = None
    """Its place in the config's schedule, if it came from there."""
    callback: str | None = None
    """The class that asked for it, or `auto`. Either makes it again in a replay."""
    command_id: str | None = None


class Steering(Record):
    """A checkpoint's `steering.json`."""

    config: dict[str, Any]
    changes: list[Change]
    skipped: list[int] = []
    """Entries of the schedule that were refused or undone."""
    agents: dict[str, list[str]] = {}
    """Each group's, in the order of its tensors. An env may list them in another the next time."""
    action_copies: int | None = None
    """Up to 0.2.0, unequal VMAS agents had their actions once for each env, and used the first.

    Such a run's networks keep that width. None in a checkpoint of that time.
    """
