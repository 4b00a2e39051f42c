"""Commands are data: a key press and a command line both make one of these."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from marltui import formatting
from marltui.runs.files import Record


class _Command(Record):
    name: str

    def __str__(self) -> str:
        return self.name


class Pause(_Command):
    name: Literal["pause"] = "pause"
    release: bool = False
    """Checkpoint, and end the learner's process."""

    def __str__(self) -> str:
        return "pause --release" if self.release else "pause"


class Resume(_Command):
    name: Literal["resume"] = "resume"
    overrides: list[str] = []

    def __str__(self) -> str:
        return " ".join([self.name, *self.overrides])


class Checkpoint(_Command):
    name: Literal["checkpoint"] = "checkpoint"


class Stop(_Command):
    name: Literal["stop"] = "stop"


class Kill(_Command):
    name: Literal["kill"] = "kill"


class Share(_Command):
    name: Literal["share"] = "share"
    sharing: bool | list[list[str]]
    group: str | None = None
    """None stands for all groups."""
    merge: str = "distill"
    """`distill`, `mean` or `agent=NAME`."""

    def __str__(self) -> str:
        words = {"shared": "on", "unshared": "off"}
        setting = formatting.sharing(self.sharing)
        return f"share {words.get(setting, setting)}" + (f" for {self.group}" if self.group else "")


class Set(_Command):
    name: Literal["set"] = "set"
    values: dict[str, Any]
    group: str | None = None

    def __str__(self) -> str:
        pairs = " ".join(f"{key}={json.dumps(value)}" for key, value in self.values.items())
        return f"set {pairs}" + (f" for {self.group}" if self.group else "")


class Freeze(_Command):
    name: Literal["freeze"] = "freeze"
    group: str
    frozen: bool = True

    def __str__(self) -> str:
        return f"{'freeze' if self.frozen else 'unfreeze'} {self.group}"


class Rollback(_Command):
    name: Literal["rollback"] = "rollback"
    to: str | None = None
    """None stands for just before the last live change."""


Command = Annotated[
    Pause | Resume | Checkpoint | Stop | Kill | Share | Set | Freeze | Rollback,
    Field(discriminator="name"),
]
