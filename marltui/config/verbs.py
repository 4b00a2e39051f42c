"""What a live command is made of. The commands themselves are in `commands.py`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, ParamSpec

from pydantic import (
    BaseModel,
    ConfigDict,
    TypeAdapter,
    ValidationError,
)

from marltui.errors import UsageError

Typed = ParamSpec("Typed")


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="strings", defer_build=True)

    name: str
    acts_on_ended: ClassVar[bool] = True
    """Whether a run that has ended gets a learner for it."""
    is_destructive: ClassVar[bool] = False
    """Whether it ends a run or overwrites something in it, and so takes only whole names."""
    warning: ClassVar[str] = ""
    """The dashboard shows it, and asks before sending."""
    schedule_field: ClassVar[str | None] = None
    """If a schedule can hold it: the field whose value goes under its name there."""

    def __str__(self) -> str:
        return self.name

    def check(self) -> None:
        """Raises for what no run could take."""


class Usage(NamedTuple):
    """How a verb's parameter is typed on a command line."""

    placeholder: str = ""
    help: str | None = None
    option: bool = True


class Verb(Generic[Typed]):
    """Decorates a function that makes a command. Its name and docstring are the user's too."""

    def __init__(self, make: Callable[Typed, Command]) -> None:
        self._make, self.name, self.help = make, make.__name__.rstrip("_"), make.__doc__ or ""
        self.signature = inspect.signature(make)

    def __call__(self, *args: Typed.args, **kwargs: Typed.kwargs) -> Command:
        (command := self._make(*args, **kwargs)).check()
        return command

    @property
    def summary(self) -> str:
        return self.help.partition("\n")[0]

    @property
    def usages(self) -> list[tuple[inspect.Parameter, Usage]]:
        return [(x, x.annotation.__metadata__[-1]) for x in self.signature.parameters.values()]

    def from_text(self, typed: Mapping[str, Any]) -> Command:
        """From each parameter's text, or words for `*args`. None stands for its default."""
        call = self.signature.bind_partial()
        for parameter, _ in self.usages:
            name, kind = parameter.name, parameter.annotation
            if parameter.kind is parameter.VAR_POSITIONAL:
                call.arguments[name] = tuple(typed.get(name) or ())
            elif typed.get(name) is not None:
                try:
                    call.arguments[name] = TypeAdapter(kind).validate_python(typed[name])
                except ValidationError as error:
                    raise UsageError(f"{name}={typed[name]}: {error.errors()[0]['msg']}.") from None
            elif parameter.default is parameter.empty:
                raise UsageError(f"{self.name} needs a {name}.")
        return self(*call.args, **call.kwargs)
