"""`marltui attach`"""

from typing import Annotated

import typer

from marltui.cli.arguments import RunOrSweepArgument
from marltui.cli.viewing import open_dashboard, open_sweep
from marltui.runs.home import find_run, find_sweep


def attach(
    reference: RunOrSweepArgument,
    read_only: Annotated[bool, typer.Option("--read-only", help="Turn off keys that act.")] = False,
) -> None:
    """Open the dashboard on one run, live or ended, or on a sweep.

    \b
    Examples:
      marltui attach last
      marltui attach /shared/ada/runs/calm-otter --read-only
    """
    if sweep := find_sweep(reference):
        open_sweep(sweep, read_only=read_only)
    run = find_run(reference)
    run.manifest()  # refuses a newer format
    open_dashboard(run, read_only=read_only)
