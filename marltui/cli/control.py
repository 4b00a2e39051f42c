"""The commands that act on a run or a sweep. Each returns once the run has answered."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, OverridesArgument, RunOrSweepArgument
from marltui.cli.output import print_json, say
from marltui.client.commands import broadcast, carry_out, remove, require_removable
from marltui.errors import MarltuiError
from marltui.runs.commands import Checkpoint, Command, Kill, Pause, Resume, Stop
from marltui.runs.events import Event
from marltui.runs.home import find_runs, find_sweep
from marltui.runs.run import Run
from marltui.runs.status import tally


def pause(
    reference: RunOrSweepArgument,
    release: Annotated[
        bool, typer.Option("--release", help="Checkpoint and exit the learner, freeing its GPU.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Hold the learner where it is, mid-iteration too.

    \b
    Examples:
      marltui pause last
      marltui pause study --release
    """
    send(reference, Pause(release=release), as_json)


def resume(
    reference: RunOrSweepArgument, overrides: OverridesArgument = None, as_json: JsonOption = False
) -> None:
    """Continue a paused run, or an ended one from its last checkpoint.

    \b
    Examples:
      marltui resume last
      marltui resume study experiment.max_n_iters=500
    """
    send(reference, Resume(overrides=overrides or []), as_json)


def checkpoint(reference: RunOrSweepArgument, as_json: JsonOption = False) -> None:
    """Save a checkpoint at the end of this iteration.

    \b
    Example:
      marltui checkpoint last
    """
    send(reference, Checkpoint(), as_json)


def stop(reference: RunOrSweepArgument, as_json: JsonOption = False) -> None:
    """Finish this iteration, checkpoint, and end the run.

    \b
    Example:
      marltui stop last
    """
    send(reference, Stop(), as_json)


def kill(reference: RunOrSweepArgument, as_json: JsonOption = False) -> None:
    """End the run now, without a checkpoint.

    \b
    Example:
      marltui kill last
    """
    send(reference, Kill(), as_json)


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
    answer = carry_out(run, command)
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
    for run, answer in broadcast(runs, command):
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
