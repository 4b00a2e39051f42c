"""How a run has been steered. A checkpoint holds this too, so going back to one undoes the rest."""

from typing import Any

from marltui.config.commands import AnyCommand, Resume, Set
from marltui.config.dotted import key_of
from marltui.runs.storage.files import Record


class Change(Record):
    iteration: int
    command: AnyCommand
    """A `Resume` stands for the overrides of a resume or a fork."""
    undo: str | None = None
    """The checkpoint from just before it."""
    scheduled: int | None = None
    """The change's place in the config's schedule, if it came from there."""
    callback: str | None = None
    """The class that asked for it, or `auto`. Either makes it again in a replay."""
    command_id: str | None = None

    @property
    def sets_the_task(self) -> bool:
        keys = list(self.command.values) if isinstance(self.command, Set) else []
        keys += map(key_of, self.command.overrides) if isinstance(self.command, Resume) else []
        return any(key.startswith("task.") and key != "task.label" for key in keys)


class Steering(Record):
    """A checkpoint's `steering.json`."""

    config: dict[str, Any]
    changes: list[Change]
    skipped: list[int] = []
    """Entries of the schedule that were refused or undone."""
    agents: dict[str, list[str]] = {}
    """Each group's, in the order of its tensors. An env may list them in another the next time."""
    action_copies: int = 1
    """How many times over the networks give the actions of unequal VMAS agents."""
    corrections: list[str] = []
    """What today's code does otherwise than the code that saved it. A migration fills this in."""
