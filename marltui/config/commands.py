"""Every live command: its data, and the verb that makes it from what a user types.

The command line, the Python API, the dashboard, schedules and callbacks all take them from here.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationError,
)

from marltui import formatting
from marltui.config.sections.sharing import (
    SharingSetting,
    check_merge,
    parse_sharing,
    with_whole_names,
)
from marltui.config.verbs import Command, Usage, Verb
from marltui.errors import UsageError

_Group = Annotated[str, Usage("G")]
_AnyGroup = Annotated[str | None, Usage("G", "Without it, all groups.")]


class Pause(Command):
    name: str = "pause"
    release: bool = False
    """Checkpoint, and end the learner's process."""
    acts_on_ended = False

    def __str__(self) -> str:
        return "pause --release" if self.release else "pause"


@Verb
def pause(
    *,
    release: Annotated[
        bool, Usage(help="Checkpoint and exit the learner, freeing its GPU.")
    ] = False,
) -> Pause:
    """Hold the learner where it is, mid-iteration too.

    Examples:
      marltui pause last
      marltui pause study --release
    """
    return Pause(release=release)


class NewCode(BaseModel):
    id: str
    """Of a copy in the run's folder."""
    changed: list[str]


class Resume(Command):
    name: str = "resume"
    overrides: list[str] = []
    same_code: bool = Field(default=False, exclude=True)
    """Without it, the viewer that sends the command looks at the code, and fills in `code`."""
    code: NewCode | None = None

    def __str__(self) -> str:
        code = [f"with new code in {', '.join(self.code.changed[:3])}"] if self.code else []
        return " ".join([self.name, *self.overrides, *code])


@Verb
def resume(
    *overrides: Annotated[
        str, Usage("[OVERRIDE]...", "KEY=VALUE, like experiment.lr=1e-4.", False)
    ],
    same_code: Annotated[
        bool, Usage(help="Keep the run's own copy of your code, even if you have edited it.")
    ] = False,
) -> Resume:
    """Continue a paused run, or an ended one from its last checkpoint.

    Examples:
      marltui resume last
      marltui resume study experiment.max_n_iters=500
    """
    return Resume(overrides=list(overrides), same_code=same_code)


class Checkpoint(Command):
    name: str = "checkpoint"
    lasting: bool = True
    """Otherwise it is pruned as one that the run took by itself."""
    acts_on_ended = False


@Verb
def checkpoint() -> Checkpoint:
    """Save a checkpoint at the end of this iteration.

    Example:
      marltui checkpoint last
    """
    return Checkpoint()


class Share(Command):
    name: str = "share"
    sharing: Annotated[
        SharingSetting, BeforeValidator(lambda x: parse_sharing(x) if isinstance(x, str) else x)
    ]
    group: str | None = None
    """None stands for all groups."""
    merge: str = "distill"
    """`distill`, `mean` or `agent=NAME`."""
    advised: bool = False
    """True for a switch by `auto`, which stays on. Any other takes the group off `auto`."""
    schedule_field = "sharing"

    def __str__(self) -> str:
        words = {"shared": "on", "unshared": "off"}
        setting = formatting.sharing(self.sharing)
        return f"share {words.get(setting, setting)}" + (f" for {self.group}" if self.group else "")

    def check(self) -> None:
        check_merge(self.merge)

    def among(self, groups: Mapping[str, Sequence[str]]) -> "Share":
        if not isinstance(self.sharing, list):
            return self
        agents = [agent for members in groups.values() for agent in members]
        return self.model_copy(update={"sharing": with_whole_names(self.sharing, agents)})


@Verb
def share(
    sharing: Annotated[
        SharingSetting | str, Usage("on|off|auto|BLOCKS", "BLOCKS is like a,b/c,d.", False)
    ],
    *,
    group: _AnyGroup = None,
    merge: Annotated[
        str, Usage("distill|mean|agent=NAME", "How networks that differ become one.")
    ] = "distill",
) -> Share:
    """Switch which agents share policy parameters.

    Examples:
      marltui share last off --group adversary
      marltui share last on --dry-run
    """
    return Share.model_validate({"sharing": sharing, "group": group, "merge": merge})


class Set(Command):
    name: str = "set"
    values: dict[str, Any]
    group: str | None = None
    schedule_field = "values"

    def __str__(self) -> str:
        pairs = " ".join(f"{key}={json.dumps(value)}" for key, value in self.values.items())
        return f"set {pairs}" + (f" for {self.group}" if self.group else "")


@Verb
def set_(
    *overrides: Annotated[str, Usage("KEY=VALUE...", option=False)], group: _AnyGroup = None
) -> Set:
    """Change a setting while the run trains, such as experiment.lr=1e-4.

    Examples:
      marltui set last experiment.lr=1e-4 --group agent
      marltui set study algorithm.entropy_coef=0.01
    """
    from marltui.config.reading.request import read_overrides  # brings Hydra, which is slow to load

    request = read_overrides(overrides)
    return Set(values=request.choices | dict(request.values), group=group)


class Freeze(Command):
    name: str = "freeze"
    group: str
    frozen: bool = True
    schedule_field = "frozen"

    def __str__(self) -> str:
        return f"{'freeze' if self.frozen else 'unfreeze'} {self.group}"


@Verb
def freeze(group: _Group) -> Freeze:
    """Hold a group's learning, while it goes on acting.

    Example:
      marltui freeze last --group agent
    """
    return Freeze(group=group)


@Verb
def unfreeze(group: _Group) -> Freeze:
    """Let a frozen group learn again.

    Example:
      marltui unfreeze last --group agent
    """
    return Freeze(group=group, frozen=False)


class Rollback(Command):
    name: str = "rollback"
    to: str | None = None
    """None stands for just before the last live change."""
    is_destructive = True


@Verb
def rollback(
    to: Annotated[str | int | None, Usage("CHECKPOINT", "An id or iteration.")] = None,
) -> Rollback:
    """Go back to a checkpoint; by default to just before the last live change.

    Examples:
      marltui rollback last
      marltui rollback last --to 40
    """
    return Rollback(to=None if to is None else str(to))


class Stop(Command):
    name: str = "stop"
    acts_on_ended = False
    warning = "The iteration is finished first, and a checkpoint saved."
    is_destructive = True


@Verb
def stop() -> Stop:
    """Finish this iteration, checkpoint, and end the run.

    Example:
      marltui stop last
    """
    return Stop()


class Kill(Command):
    name: str = "kill"
    acts_on_ended = False
    warning = "Training ends at once. What came after the last checkpoint is lost."
    is_destructive = True


@Verb
def kill() -> Kill:
    """End the run now, without a checkpoint.

    Example:
      marltui kill last
    """
    return Kill()


class Unknown(Command):
    """From a newer marltui: another command, or a known one with another option."""

    model_config = ConfigDict(extra="allow")
    refusal: ClassVar[str] = (
        "This learner's marltui doesn't know that command, or one of its options. Stop the run, "
        "and resume it with the newer marltui."
    )


VERBS: dict[str, Verb[Any]] = {x.name: x for x in list(globals().values()) if isinstance(x, Verb)}
KINDS = {
    kind.model_fields["name"].default: kind
    for kind in Command.__subclasses__()
    if kind is not Unknown
}


def _of_its_kind(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    with suppress(KeyError, TypeError, ValidationError, UsageError):
        return KINDS[value["name"]].model_validate(value)
    return Unknown.model_validate(value)


AnyCommand = Annotated[SerializeAsAny[Command], BeforeValidator(_of_its_kind)]
"""A field that holds one."""
