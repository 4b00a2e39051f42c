"""`marltui attach`, and opening the dashboard."""

from typing import Annotated

import typer

from marltui.cli.arguments import RunArgument
from marltui.cli.output import has_terminal, say
from marltui.errors import UsageError
from marltui.runs.home import find_run
from marltui.runs.run import Run


def attach(
    reference: RunArgument,
    read_only: Annotated[bool, typer.Option("--read-only", help="Turn off keys that act.")] = False,
) -> None:
    """Open the dashboard on one run, live or ended."""
    run = find_run(reference)
    run.manifest()  # refuses a newer format
    open_dashboard(run, read_only=read_only)


def open_dashboard(run: Run | None, *, read_only: bool = False) -> None:
    if not has_terminal():
        raise UsageError(
            "The dashboard needs a terminal: over SSH, use `ssh -t`. "
            "Without one, use `marltui ls` or `marltui status RUN`."
        )
    from marltui.tui.app import Dashboard

    dashboard = Dashboard(run, read_only=read_only)
    dashboard.run(mouse=False)  # so that the terminal selects text as usual
    if run is not None and not (state := run.status().state).ended:
        say(f"{run.id} is still {state}. Come back with: marltui attach {run.id}")
    raise typer.Exit(dashboard.return_code or 0)
