"""The commands that act on a run or a sweep. Each returns once the run has answered."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from itertools import chain
from typing import Annotated, Any

import typer

from marltui import formatting
from marltui.cli.arguments import RUN_HELP, SWEEP_HELP, WHOLE_RUN_HELP, JsonOption, TrustOption
from marltui.cli.output import print_json, print_result, say, show
from marltui.client.commands import broadcast, carry_out
from marltui.client.preview import preview
from marltui.client.studies import steer
from marltui.config.commands import Share
from marltui.config.verbs import Command, Usage, Verb
from marltui.errors import MarltuiError, UsageError
from marltui.runs.control.status import tally
from marltui.runs.history.events import Event
from marltui.runs.home import find_run, find_runs, find_sweep, runs_of
from marltui.runs.run import Run
from marltui.runs.studies import StudyFolder
from marltui.runs.trust import require_trust

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]


def for_verb(verb: Verb[Any]) -> Callable[..., None]:
    """Build the command `marltui VERB RUN`, which takes the verb's own parameters."""

    def act(
        references: list[str],
        as_json: bool,
        dry_run: bool = False,
        _trust: bool = False,
        **typed: Any,
    ) -> None:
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

    kind: type[Command] = verb.signature.return_annotation
    words = [(parameter, usage) for parameter, usage in verb.usages if not usage.option]
    given = typer.Argument(
        metavar=" ".join(["RUN...", *(usage.placeholder for _, usage in words)]),
        help=" ".join(
            [
                WHOLE_RUN_HELP if kind.is_destructive else RUN_HELP,
                SWEEP_HELP,
                *(usage.help or "" for _, usage in words),
            ]
        ),
    )
    parameters = [_parameter("references", Annotated[list[str], given], Parameter.empty)]
    parameters += [_option(parameter, usage) for parameter, usage in verb.usages if usage.option]
    if kind is Share:
        parameters.append(_parameter("dry_run", DryRunOption))
    if kind.acts_on_ended:
        parameters.append(_parameter("_trust", TrustOption))
    parameters.append(_parameter("as_json", JsonOption))
    act.__name__, act.__doc__ = verb.name, verb.help
    act.__annotations__ = {each.name: each.annotation for each in parameters}
    act.__dict__["__signature__"] = Signature(parameters)
    return act


def _parameter(name: str, annotation: Any, default: Any = False) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _option(parameter: Parameter, usage: Usage) -> Parameter:
    """A flag, or an option whose text Typer passes on for the verb to read."""
    if parameter.default is False:
        flag = typer.Option(f"--{parameter.name.replace('_', '-')}", help=usage.help)
        return _parameter(parameter.name, Annotated[bool, flag])
    option = typer.Option(metavar=usage.placeholder, help=usage.help)
    return _parameter(parameter.name, Annotated[str | None, option], parameter.default)


def _print_preview(reference: str, command: Share, as_json: bool) -> None:
    previews = preview(find_run(reference).status(), command)
    groups = {name: each._asdict() for name, each in previews.items()}
    print_result(as_json, {"groups": groups}, *(f"{name}: {x}" for name, x in previews.items()))


def send(references: Sequence[str], command: Command, as_json: bool) -> None:
    several = bool(references[1:] or find_sweep(references[0]))
    runs = find_runs(references, whole=command.is_destructive)
    if command.acts_on_ended:  # one question for them all
        require_trust([run for run in runs if run.status().state.ended])
    try:
        if several:
            _send_to_all(references, runs, command, as_json)
        else:
            _send_to_one(runs[0], command, as_json)
    except KeyboardInterrupt:
        where = "each run's events" if several else f"`marltui events {runs[0].id}`"
        say(f"\n`{command}` stays pending. Its answer will be in {where}.")
        raise


def _send_to_one(run: Run, command: Command, as_json: bool) -> None:
    events = run.events.tail(from_now=True)
    answer = carry_out(run, command, say)
    for event in events.read():
        if event.kind == "notice":
            say(event.message)
    if as_json:
        print_json(answer.model_dump())
    if answer.kind == "refused":
        raise MarltuiError(formatting.single_line(f"{run.id} refused {answer.message}"))
    if not as_json:
        show(_line(run, answer))


def _send_to_all(names: Sequence[str], runs: list[Run], command: Command, as_json: bool) -> None:
    sweeps = dict.fromkeys(map(find_sweep, names))
    studies = [name for name in sweeps if name and StudyFolder(name).read_if_whole()]
    runs = [run for run in runs if run.sweep() not in studies]
    steered = (steer(name, runs_of(name), command, say) for name in studies)
    answers = []
    for run, answer in chain(broadcast(runs, command, say), *steered):
        answers.append({"id": run.id} | answer.model_dump())
        if answer.kind == "refused":
            say(_line(run, answer))
        elif not as_json:
            show(_line(run, answer))
    if as_json:
        print_json(answers)
    if not (answers or studies):
        named, states = " ".join(names), tally(run.status() for run in runs)
        raise MarltuiError(f"`{command}` applies to no run of {named}, which has {states}.")
    if refusals := sum(answer["kind"] == "refused" for answer in answers):
        raise MarltuiError(f"{refusals} of {formatting.counted(len(answers), 'run')} refused.")


def _line(run: Run, answer: Event) -> str:
    when = f" (iteration {answer.iteration})" * (answer.kind == "applied")
    return f"{run.id} {answer.kind} {answer.message}{when}"
