"""Opening the dashboard. This module avoids Typer, so a bare `marltui` doesn't wait for it."""

import sys
import tempfile
import traceback
from typing import NoReturn

from marltui.cli.output import has_terminal, say
from marltui.errors import UsageError, one_line
from marltui.runs.control.status import tally
from marltui.runs.home import runs_of
from marltui.runs.run import Run
from marltui.startup import without_collections


def open_dashboard(run: Run | None, *, read_only: bool = False) -> NoReturn:
    exit_code = _show(run, read_only)
    if run is not None and not (state := run.status().state).ended:
        say(f"{run.id} is still {state}. Come back with: marltui attach {run.id}")
    sys.exit(exit_code)


def open_sweep(name: str, *, read_only: bool = False) -> NoReturn:
    exit_code = _show(name, read_only)
    if live := tally(x for run in runs_of(name) if not (x := run.status()).state.ended):
        say(f"{name} still has {live}. Come back with: marltui attach {name}")
    sys.exit(exit_code)


def _show(opening: Run | str | None, read_only: bool) -> int:
    if not has_terminal():
        raise UsageError(
            "The dashboard needs a terminal: over SSH, use `ssh -t`. "
            "Without one, use `marltui ls` or `marltui status RUN`."
        )
    with without_collections():
        from marltui.tui.app import Dashboard

    dashboard = Dashboard(opening, read_only=read_only)
    dashboard.run(mouse=False)  # so that the terminal selects text as usual
    if dashboard.fault is not None:
        _report(dashboard.fault)
    return dashboard.return_code or 0


def _report(fault: BaseException) -> None:
    with tempfile.NamedTemporaryFile("w", prefix="marltui-", suffix=".txt", delete=False) as file:
        traceback.print_exception(fault, file=file)
    say(f"marltui: the dashboard failed. {one_line(fault)}")
    say(f"Runs are not affected. The traceback is in {file.name}.")
