"""The commands that act on a run or a sweep. Each returns once the run has answered."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from itertools import chain
from typing import Annotated, Any

import typer

from marltui import formatting
from marltui.cli.arguments import RUN_HELP, SWEEP_HELP, JsonOption
from marltui.cli.output import print_json, say
from marltui.client.commands import broadcast, carry_out
from marltui.client.preview import preview
from marltui.client.studies import steer
from marltui.config.commands import Share
from marltui.config.verbs import Command, Usage, Verb
from marltui.errors import MarltuiError, UsageError
from marltui.runs.events import Event
from marltui.runs.home import find_run, find_runs, find_sweep, runs_of
from marltui.runs.run import Run
from marltui.runs.status import tally
from marltui.runs.studies import StudyFolder

_DRY_RUN = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]


def for_verb(verb: Verb[Any]) -> Callable[..., None]:
    """`marltui VERB RUN`, with the verb's own parameters."""

    def act(references: list[str], as_json: bool, dry_run: bool = False, **typed: Any) -> None:
        """The runs come first, and then the verb's own words. Overrides are told by their `=`."""
        for parameter, usage in words:
            if parameter.kind is parameter.VAR_POSITIONAL:
                count = next(
                    (n for n, x in enumerate(references) if n and "=" in x), len(references)
                )
                references, typed[parameter.name] = references[:count], references[count:]
            elif references[1:]:
                typed[parameter.name] = references.pop()
            if not (typed.get(parameter.name) or usage.placeholder.startswith("[")):
                raise UsageError(f"{verb.name} needs {usage.placeholder} after the run.")
        command = verb.from_text(typed)
        if dry_run and isinstance(command, Share):
            _print_preview(references[0], command, as_json)
        else:
            send(references, command, as_json)

    words = [(parameter, usage) for parameter, usage in verb.usages if not usage.option]
    given = typer.Argument(
        metavar=" ".join(["RUN...", *(usage.placeholder for _, usage in words)]),
        help=" ".join([RUN_HELP, SWEEP_HELP, *(usage.help or "" for _, usage in words)]),
    )
    parameters: list[tuple[str, Any, Any]] = [
        ("references", Annotated[list[str], given], Parameter.empty),
        *(_for_typer(parameter, usage) for parameter, usage in verb.usages if usage.option),
    ]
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
    option = typer.Option(metavar=usage.placeholder, help=usage.help)
    return name, Annotated[str | None, option], default


def _print_preview(reference: str, command: Share, as_json: bool) -> None:
    previews = preview(find_run(reference).status(), command)
    if as_json:
        print_json({"groups": {name: each._asdict() for name, each in previews.items()}})
    else:
        print("\n".join(f"{name}: {each}" for name, each in previews.items()))


def send(references: Sequence[str], command: Command, as_json: bool) -> None:
    several = bool(references[1:] or find_sweep(references[0]))
    runs = find_runs(references)
    try:
        _send_to_all(references, command, as_json) if several else _send(runs[0], command, as_json)
    except KeyboardInterrupt:
        where = "each run's events" if several else f"`marltui events {runs[0].id}`"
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


def _send_to_all(references: Sequence[str], command: Command, as_json: bool) -> None:
    studies = [
        x
        for x in dict.fromkeys(map(find_sweep, references))
        if x and StudyFolder(x).read_if_whole()
    ]
    runs = [run for run in find_runs(references) if run.sweep() not in studies]
    steered = (steer(name, runs_of(name), command, say) for name in studies)
    answers = []
    for run, answer in chain(broadcast(runs, command, say), *steered):
        answers.append({"id": run.id} | answer.model_dump())
        if answer.kind == "refused":
            say(_line(run, answer))
        elif not as_json:
            print(_line(run, answer), flush=True)
    if as_json:
        print_json(answers)
    if not (answers or studies):
        named, states = " ".join(references), tally(run.status() for run in runs)
        raise MarltuiError(f"`{command}` applies to no run of {named}, which has {states}.")
    if refusals := sum(answer["kind"] == "refused" for answer in answers):
        raise MarltuiError(f"{refusals} of {formatting.counted(len(answers), 'run')} refused.")


def _line(run: Run, answer: Event) -> str:
    when = f" (iteration {answer.iteration})" * (answer.kind == "applied")
    return formatting.printable(f"{run.id} {answer.kind} {answer.message}{when}")
