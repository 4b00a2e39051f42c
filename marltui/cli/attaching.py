"""`marltui attach`"""

from typing import Annotated

import typer

from marltui.cli.arguments import RunArgument
from marltui.cli.viewing import open_dashboard
from marltui.runs.home import find_run


def attach(
    reference: RunArgument,
    read_only: Annotated[bool, typer.Option("--read-only", help="Turn off keys that act.")] = False,
) -> None:
    """Open the dashboard on one run, live or ended."""
    run = find_run(reference)
    run.manifest()  # refuses a newer format
    open_dashboard(run, read_only=read_only)
