"""`marltui wait`"""

import time
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, RunsArgument
from marltui.cli.output import print_json
from marltui.errors import MarltuiError, TimedOutError
from marltui.runs.home import find_runs
from marltui.runs.records import State
from marltui.runs.status import Status


def wait(
    references: RunsArgument,
    iteration: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Wait only for this iteration.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Give up, with exit code 3.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Block until the runs end, or reach an iteration.

    \b
    Examples:
      marltui wait last --iteration 20 --timeout 600
      marltui wait study
    """
    runs = find_runs(references)
    for run in runs:
        run.manifest()  # refuses a newer format
    deadline = None if timeout is None else time.monotonic() + timeout

    def reached(status: Status) -> bool:
        return iteration is not None and status.has_reached(iteration)

    statuses = []
    for run in runs:
        for status in run.watch():
            if reached(status) or (deadline is not None and time.monotonic() >= deadline):
                break
        statuses.append(status)

    if as_json:
        print_json([run.report(each) for run, each in zip(runs, statuses, strict=True)])
    short = [status for status in statuses if not reached(status)]
    for status in short:
        if not status.state.ended:
            raise TimedOutError(
                f"After {timeout:g} s, {status.id} is still {status.state}, at iteration "
                f"{status.iteration}."
            )
    fail_if_ended_badly(*short)
    if short and iteration is not None:
        status = short[0]
        raise MarltuiError(
            f"{status.id} {status.state} at iteration {status.iteration}, short of {iteration}."
        )


def fail_if_ended_badly(*statuses: Status) -> None:
    if broken := [each for each in statuses if each.state.ended_badly]:
        status, others = broken[0], formatting.counted(len(broken) - 1, "other run")
        raise MarltuiError(
            f"{status.id} {'is lost' if status.state is State.LOST else 'failed'}. {status.error}\n"
            f"See `marltui logs {status.id}`, and go on with `marltui resume {status.id}`."
            + f" {others} ended badly too."
            * (len(broken) > 1)
        )
