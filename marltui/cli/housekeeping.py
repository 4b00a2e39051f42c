"""The commands that label, rename and delete runs."""

import sys
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, RunsArgument, WholeRunArgument, WholeRunsArgument
from marltui.cli.output import print_json, print_result, print_table, say
from marltui.client import garbage, labels
from marltui.client.commands import require_removable
from marltui.client.studies import remove_with_studies
from marltui.errors import MarltuiError, UsageError
from marltui.runs.home import all_runs, find_run, find_runs, find_sweep
from marltui.runs.storage.files import bytes_in

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")]


def tag(
    references: RunsArgument,
    added: Annotated[list[str] | None, typer.Option("--add", metavar="TAG")] = None,
    removed: Annotated[list[str] | None, typer.Option("--remove", metavar="TAG")] = None,
    as_json: JsonOption = False,
) -> None:
    """Add tags to runs or take them off. `ls TAG` finds them.

    Example:
      marltui tag study last --add paper --remove draft
    """
    try:
        runs = find_runs(references, whole=bool(removed))
    except UsageError as error:
        hint = "" if added or removed or not references[1:] else " A tag goes after --add."
        raise UsageError(f"{error}{hint}") from None
    if added or removed:
        labels.tag(runs, added or [], removed or [])
    if as_json:
        print_json([run.report() for run in runs])
    else:
        print_table([(run.id, " ".join(run.labels().tags)) for run in runs])


def note(
    reference: WholeRunArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="An empty one removes the note.")],
    as_json: JsonOption = False,
) -> None:
    """Write a note on a run, or on each of a sweep, in the place of any that it had.

    Example:
      marltui note last 'the baseline for table 2'
    """
    sweep, runs = find_sweep(reference), find_runs([reference], whole=True)
    for run in runs:
        labels.note(run, text)
    reports = [run.report() for run in runs]
    print_result(as_json, reports if sweep else reports[0], f"Noted on {sweep or runs[0].id}.")


def rename(
    reference: WholeRunArgument,
    name: Annotated[str, typer.Argument(metavar="ID")],
    as_json: JsonOption = False,
) -> None:
    """Give a run another id.

    Example:
      marltui rename calm-otter baseline
    """
    earlier = (run := find_run(reference, whole=True)).id
    run = labels.rename(run, name)
    print_result(as_json, run.report(), f"{earlier} is now {run.id}.")


def rm(references: WholeRunsArgument, yes: YesOption = False, as_json: JsonOption = False) -> None:
    """Delete ended or queued runs, with their histories and checkpoints.

    Examples:
      marltui rm calm-otter
      marltui rm study keen-vole --yes
    """
    sweep, runs = find_sweep(references[0]), find_runs(references, whole=True)
    require_removable(runs)
    several = sweep or references[1:]
    what = f"{len(runs)} runs, with their" if several else f"{runs[0].path}, with its"
    _confirm(yes, f"delete {' '.join(references)}", f"Delete {what} history and checkpoints?")
    remove_with_studies(runs)
    removed = [{"id": run.id, "removed": True} for run in runs]
    print_result(as_json, removed if several else removed[0], *(f"Removed {x.id}." for x in runs))


def gc(
    references: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: all ended runs.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    also: Annotated[
        str, typer.Option(metavar="newest,best,manual", help="Take these checkpoints too.")
    ] = "",
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Free disk: delete all checkpoints but each run's newest, best and manual ones.

    Examples:
      marltui gc --dry-run
      marltui gc study --also manual,best --yes
    """
    kinds = [kind for kind in garbage.KEPT if kind in also.split(",")]
    if len(kinds) < len({*filter(None, also.split(","))}):
        raise UsageError(f"--also takes any of {','.join(garbage.KEPT)}, and not {also}.")
    runs = find_runs(references, whole=True) if references else all_runs()
    found = garbage.find_garbage(runs, kinds)
    total = bytes_in((folder for each in found for folder in each.folders), unshared=True)
    listed = [
        {"id": x.run.id, "checkpoints": [path.name for path in x.folders], "bytes": x.bytes}
        for x in found
    ]
    if found and not as_json:
        rows = [
            (x.run.id, formatting.memory(x.bytes), " ".join(y.name for y in x.folders))
            for x in found
        ]
        print_table([("RUN", "FREES", "CHECKPOINTS"), *rows])
    for run in runs:
        if references and not run.status().state.ended:
            say(f"{run.id} is live, and is left as it is.")
    if found and not dry_run:
        _confirm(yes, f"free {formatting.memory(total)}", f"Free {formatting.memory(total)}?")
        for each in found:
            if not garbage.collect(each, kinds):
                say(f"{each.run.id} has been resumed, and is left as it is.")
    done = f"{'Would free' if dry_run else 'Freed'} {formatting.memory(total)}."
    result = {"bytes": total, "dry_run": dry_run, "runs": listed}
    print_result(as_json, result, done if found else "There is nothing to free.")


def _confirm(yes: bool, aim: str, question: str) -> None:
    if not (yes or sys.stdin.isatty()):
        raise MarltuiError(f"There is no terminal to ask on. To {aim}, add --yes.")
    if not yes:
        typer.confirm(question, abort=True, err=True)
