"""The command table, and the place where an error becomes a few lines and an exit code."""

import inspect
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from marltui import __version__
from marltui.cli import (
    comparison,
    completion,
    control,
    dashboard,
    diagnosis,
    evaluation,
    exchange,
    housekeeping,
    inspection,
    launch,
    packs,
    progress,
    studies,
    tasks,
)
from marltui.config.commands import VERBS
from marltui.errors import MarltuiError
from marltui.formatting import printable

_HELP = """Launch, watch and steer multi-agent reinforcement learning runs.

\b
Examples:
  marltui                                   the dashboard of all runs
  marltui launch task=vmas/navigation       start a run, and watch it
  marltui doctor last                       why isn't it learning?
  marltui compare SWEEP                     settings over seeds, with error bars
  marltui COMMAND --help                    a command's own examples
"""
# Python reserves these commands' names.
_RENAMED = {"evaluate": "eval", "import_runs": "import", "try_change": "try", "execute": "exec"}

app = typer.Typer(
    help=_HELP,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS: tuple[Callable[..., None], ...] = (
    launch.launch,
    launch.execute,
    inspection.attach,
    inspection.ls,
    inspection.status,
    inspection.events,
    inspection.logs,
    inspection.metrics,
    diagnosis.doctor,
    diagnosis.plan,
    progress.wait,
    *map(control.for_verb, VERBS.values()),
    launch.fork,
    studies.try_change,
    studies.search,
    inspection.config,
    housekeeping.tag,
    housekeeping.note,
    housekeeping.rename,
    housekeeping.rm,
    housekeeping.gc,
    evaluation.evaluate,
    evaluation.gif,
    comparison.compare,
    comparison.crossplay,
    packs.pack,
    packs.rerun,
    exchange.import_runs,
    exchange.export,
    tasks.tasks,
    tasks.setup,
    completion.completion,
)
for command in _COMMANDS:
    # Typer would otherwise rewrap the examples, and cut a long summary off in the list of commands.
    text = (inspect.getdoc(command) or "").replace("\n\nExample", "\n\n\b\nExample")
    summary = text.partition("\n")[0]
    app.command(_RENAMED.get(command.__name__), help=text, short_help=summary)(command)


@app.callback(invoke_without_command=True)
def _without_a_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(__version__)
        raise typer.Exit
    if context.invoked_subcommand is None:
        dashboard.open_dashboard(None)


def run_cli() -> None:
    if (line := os.environ.get("_MARLTUI_LINE")) is not None:  # from a completion script
        sys.stdout.writelines(f"{word}\n" for word in completion.complete(app, line))
        return
    try:
        app(prog_name="marltui")
    except (MarltuiError, OSError) as error:
        print(printable(f"marltui: {error}"), file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, MarltuiError) else 1)
