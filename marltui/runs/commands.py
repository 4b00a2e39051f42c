"""Commands are data: a key press and a command line both make one of these."""

from typing import Annotated, Literal

from pydantic import Field

from marltui import formatting
from marltui.runs.files import Record


class _Command(Record):
    name: str

    def __str__(self) -> str:
        return self.name


class Pause(_Command):
    name: Literal["pause"] = "pause"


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
    merge: Literal["mean"] = "mean"

    def __str__(self) -> str:
        words = {"shared": "on", "unshared": "off"}
        setting = formatting.sharing(self.sharing)
        return f"share {words.get(setting, setting)}" + (f" for {self.group}" if self.group else "")


Command = Annotated[Pause | Resume | Checkpoint | Stop | Kill | Share, Field(discriminator="name")]
