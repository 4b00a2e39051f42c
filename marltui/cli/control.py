"""The commands that act on a run. Each returns once the run has answered."""

import sys
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, OverridesArgument, RunArgument
from marltui.cli.output import print_json, say
from marltui.errors import MarltuiError
from marltui.runs.commands import Checkpoint, Command, Kill, Pause, Resume, Stop
from marltui.runs.home import find_run
from marltui.supervisor.steering import carry_out


def pause(
    reference: RunArgument,
    release: Annotated[
        bool, typer.Option("--release", help="Checkpoint and exit the learner, freeing its GPU.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Hold the learner where it is, mid-iteration too."""
    send(reference, Pause(release=release), as_json)


def resume(
    reference: RunArgument, overrides: OverridesArgument = None, as_json: JsonOption = False
) -> None:
    """Continue a paused run, or an ended one from its last checkpoint."""
    send(reference, Resume(overrides=overrides or []), as_json)


def checkpoint(reference: RunArgument, as_json: JsonOption = False) -> None:
    """Save a checkpoint at the end of this iteration."""
    send(reference, Checkpoint(), as_json)


def stop(reference: RunArgument, as_json: JsonOption = False) -> None:
    """Finish this iteration, checkpoint, and end the run."""
    send(reference, Stop(), as_json)


def kill(reference: RunArgument, as_json: JsonOption = False) -> None:
    """End the run now, without a checkpoint."""
    send(reference, Kill(), as_json)


def rm(
    reference: RunArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete an ended run, with its history and checkpoints."""
    run = find_run(reference)
    if not yes and run.status().state.ended:
        if not sys.stdin.isatty():
            raise MarltuiError(f"There is no terminal to ask on. To delete {run.id}, add --yes.")
        typer.confirm(f"Delete {run.path}, with its history and checkpoints?", abort=True, err=True)
    run.remove()
    print_json({"id": run.id, "removed": True}) if as_json else print(f"Removed {run.id}.")


def send(reference: str, command: Command, as_json: bool) -> None:
    run = find_run(reference)
    events = run.events.tail(from_now=True)
    try:
        answer = carry_out(run, command)
    except KeyboardInterrupt:
        say(f"\n`{command}` stays pending. Its answer will be in `marltui events {run.id}`.")
        raise

    for event in events.read():
        if event.kind == "notice":
            say(formatting.printable(event.message))
    if as_json:
        print_json(answer.model_dump())
    if answer.kind == "refused":
        raise MarltuiError(f"{run.id} refused {answer.message}")
    if not as_json:
        print(f"{run.id} applied {answer.message} (iteration {answer.iteration})")
