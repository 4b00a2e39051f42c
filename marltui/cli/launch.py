"""`marltui launch` and `marltui fork`"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, OverridesArgument, RunArgument
from marltui.cli.diagnosis import describe
from marltui.cli.output import has_terminal, print_json, say
from marltui.cli.viewing import open_dashboard
from marltui.cli.waiting import fail_if_ended_badly
from marltui.errors import UsageError
from marltui.runs.home import find_run
from marltui.runs.run import Run

NameOption = Annotated[str | None, typer.Option(metavar="ID", help="The run's id.")]
DetachOption = Annotated[bool, typer.Option("--detach", help="Print the id and return.")]
WaitOption = Annotated[
    bool, typer.Option("--wait", help="Show progress until the run ends, with no dashboard.")
]


def launch(
    overrides: OverridesArgument = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML config.")] = None,
    name: NameOption = None,
    detach: DetachOption = False,
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a run and open the dashboard on it.

    \b
    marltui launch
    marltui launch algorithm=ippo task=vmas/navigation experiment.lr=1e-4 --detach
    """
    # Imported here, so that the other commands don't wait for Hydra.
    from marltui.config.compose import compose
    from marltui.supervisor import launching

    _start(lambda: launching.launch(compose(overrides or [], config), name), detach, wait, as_json)


def fork(
    reference: RunArgument,
    overrides: OverridesArgument = None,
    at: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="An id or iteration. Default: newest.")
    ] = None,
    name: NameOption = None,
    detach: DetachOption = False,
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a new run from a checkpoint, with its history and other settings."""
    from marltui.supervisor import forking

    _start(
        lambda: forking.fork(find_run(reference), at, overrides or [], name), detach, wait, as_json
    )


def _start(make_run: Callable[[], Run], detach: bool, wait: bool, as_json: bool) -> None:
    from marltui.supervisor import launching

    if detach and wait:
        raise UsageError("Choose one of --detach and --wait.")
    run = make_run()
    try:
        if sys.stderr.isatty():
            say(f"Starting {run.id}: loading torch, then building the env and the networks.")
        launching.await_start(run)
        for event in run.events.read():
            if event.kind == "notice":
                say(event.message)

        if detach:
            print_json(run.report()) if as_json else print(run.id)
        elif wait or as_json or not has_terminal():
            _follow(run, as_json)
        else:
            open_dashboard(run)
    except KeyboardInterrupt:
        say(f"\n{run.id} was left to go on. See it: marltui attach {run.id}")
        raise


def _follow(run: Run, as_json: bool) -> None:
    from marltui.runs.metrics import MetricReader

    show = say if as_json else lambda line: print(line, flush=True)
    show(run.id)
    reader = MetricReader(
        run.metrics_path, lambda key: key.startswith(("return/", "frames", "fps"))
    )
    shown = run.events.read()[0].iteration  # a fork's inherited history isn't progress
    events = run.events.tail(from_now=True)
    for status in run.watch():
        for row in reader.rows(first=shown + 1):
            shown = int(row["iteration"])
            parts = [
                f"iteration {shown}/{status.total_iterations}",
                f"{formatting.number(row['frames'])} frames",
                f"{row['fps']:.0f} fps",
            ]
            parts += [
                f"return/{group} {formatting.number(row[f'return/{group}'])}"
                for group in status.groups
                if f"return/{group}" in row
            ]
            show("  ".join(parts))
        for event in events.read():
            if event.kind in ("notice", "finding", "cleared"):
                say(formatting.printable(f"{event.kind}: {event.message}"))
    if status.findings:
        show(describe(status.findings))
    if as_json:
        print_json(run.report(status))
    fail_if_ended_badly(status)
    show(f"{run.id} {status.state} after iteration {status.iteration}")
