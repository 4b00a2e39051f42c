"""The commands that act on a run or a sweep. Each returns once the run has answered."""

import sys
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, RunOrSweepArgument
from marltui.cli.output import print_json, say
from marltui.client.commands import broadcast, carry_out, remove, require_removable
from marltui.client.preview import preview
from marltui.config.commands import Share
from marltui.config.verbs import Command, Usage, Verb
from marltui.errors import MarltuiError
from marltui.runs.events import Event
from marltui.runs.home import find_run, find_runs, find_sweep
from marltui.runs.run import Run
from marltui.runs.status import tally

_DRY_RUN = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]


def for_verb(verb: Verb[Any]) -> Callable[..., None]:
    """`marltui VERB RUN`, with the verb's own parameters."""

    def act(reference: str, as_json: bool, dry_run: bool = False, **typed: Any) -> None:
        command = verb.from_text(typed)
        if dry_run and isinstance(command, Share):
            _print_preview(reference, command, as_json)
        else:
            send(reference, command, as_json)

    parameters: list[tuple[str, Any, Any]] = [("reference", RunOrSweepArgument, Parameter.empty)]
    parameters += [_for_typer(*pair) for pair in verb.usages]
    parameters += [("dry_run", _DRY_RUN, False)] * (verb.signature.return_annotation is Share)
    parameters += [("as_json", JsonOption, False)]
    act.__name__, act.__doc__ = verb.name, verb.help.replace("    Example", "    \b\n    Example")
    act.__annotations__ = {name: kind for name, kind, _ in parameters}
    act.__dict__["__signature__"] = Signature(
        [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=x, default=y)
            for name, x, y in parameters
        ]
    )
    return act


def _for_typer(parameter: Parameter, usage: Usage) -> tuple[str, Any, Any]:
    """Its name, type and default. Typer passes the text on, and the verb reads it."""
    name, default = parameter.name, parameter.default
    if default is False:
        return (
            name,
            Annotated[bool, typer.Option(f"--{name.replace('_', '-')}", help=usage.help)],
            False,
        )
    place = (typer.Option if usage.option else typer.Argument)(
        metavar=usage.placeholder, help=usage.help
    )
    if parameter.kind is parameter.VAR_POSITIONAL:
        optional = usage.placeholder.startswith("[")
        return name, Annotated[list[str] | None, place], None if optional else default
    return name, Annotated[str | None, place], default


def _print_preview(reference: str, command: Share, as_json: bool) -> None:
    previews = preview(find_run(reference).status(), command)
    if as_json:
        print_json({"groups": {name: each._asdict() for name, each in previews.items()}})
    else:
        print("\n".join(f"{name}: {each}" for name, each in previews.items()))


def rm(
    reference: RunOrSweepArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete an ended or queued run, with its history and checkpoints.

    \b
    Examples:
      marltui rm calm-otter
      marltui rm study --yes
    """
    sweep, runs = find_sweep(reference), find_runs([reference])
    require_removable(runs)
    name = sweep or runs[0].id
    if not yes:
        if not sys.stdin.isatty():
            raise MarltuiError(f"There is no terminal to ask on. To delete {name}, add --yes.")
        what = (
            f"the {len(runs)} runs of {sweep}, with their" if sweep else f"{runs[0].path}, with its"
        )
        typer.confirm(f"Delete {what} history and checkpoints?", abort=True, err=True)
    remove(runs)
    removed = [{"id": run.id, "removed": True} for run in runs]
    if as_json:
        print_json(removed if sweep else removed[0])
    else:
        print("\n".join(f"Removed {run.id}." for run in runs))


def send(reference: str, command: Command, as_json: bool) -> None:
    sweep, runs = find_sweep(reference), find_runs([reference])
    try:
        _send_to_all(sweep, runs, command, as_json) if sweep else _send(runs[0], command, as_json)
    except KeyboardInterrupt:
        where = "each run's events" if sweep else f"`marltui events {runs[0].id}`"
        say(f"\n`{command}` stays pending. Its answer will be in {where}.")
        raise


def _send(run: Run, command: Command, as_json: bool) -> None:
    events = run.events.tail(from_now=True)
    answer = carry_out(run, command, say)
    for event in events.read():
        if event.kind == "notice":
            say(formatting.printable(event.message))
    if as_json:
        print_json(answer.model_dump())
    if answer.kind == "refused":
        raise MarltuiError(f"{run.id} refused {answer.message}")
    if not as_json:
        print(_line(run, answer))


def _send_to_all(sweep: str, runs: Sequence[Run], command: Command, as_json: bool) -> None:
    answers = []
    for run, answer in broadcast(runs, command, say):
        answers.append({"id": run.id} | answer.model_dump())
        if answer.kind == "refused":
            say(_line(run, answer))
        elif not as_json:
            print(_line(run, answer), flush=True)
    if as_json:
        print_json(answers)
    if not answers:
        states = tally(run.status() for run in runs)
        raise MarltuiError(f"`{command}` applies to no run of {sweep}, which has {states}.")
    if refusals := sum(answer["kind"] == "refused" for answer in answers):
        raise MarltuiError(f"{refusals} of {formatting.counted(len(answers), 'run')} refused.")


def _line(run: Run, answer: Event) -> str:
    when = f" (iteration {answer.iteration})" * (answer.kind == "applied")
    return formatting.printable(f"{run.id} {answer.kind} {answer.message}{when}")
