"""`marltui import` and `marltui export`"""

from pathlib import Path
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import AtOption, JsonOption, RunArgument, TrustOption
from marltui.cli.output import check_destination, print_json, print_result, print_table, say, show
from marltui.client import jobs
from marltui.client.packs.importing import import_pack
from marltui.errors import MarltuiError, UsageError
from marltui.runs.home import find_run


def import_runs(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER|FILE", help="A pack, or a folder with experiments in it."),
    ],
    name: Annotated[
        str | None, typer.Option(metavar="ID", help="Default: the name that it had.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a pack, or BenchMARL's CSV logs, into ended runs, to view and compare.

    Examples:
      marltui import paper.pack
      marltui import outputs/2026-03-01/09-30-00 --name baseline
      marltui compare $(marltui import multirun/2026-03-02)
    """
    if folder.is_file():
        imported = import_pack(folder, name)
        for note in filter(None, (each.note for each in imported)):
            say(note)
        runs = [each.run for each in imported]
        print_result(as_json, [run.report() for run in runs], *(run.id for run in runs))
        return
    from marltui.reports import benchmarl, imported_runs  # these bring NumPy

    found = benchmarl.find(folder)
    if name is not None and len(found) > 1:
        raise UsageError(f"{folder} has {len(found)} experiments, and --name is for one.")
    runs = []
    for scalars in found:
        try:
            experiment = benchmarl.read(scalars)
            run, outcome = imported_runs.import_run(experiment, name)
        except UsageError as error:
            if len(found) == 1:
                raise
            say(f"Passed over {scalars.parent}. {error}")
            continue
        runs.append(run)
        if outcome != "new":
            told = "and now has the logs as they are" if outcome == "updated" else "as it is"
            say(f"{run.id} is imported already, {told}.")
        if outcome != "unchanged" and experiment.damage:
            say(f"{run.id}: {experiment.damage}")
    print_result(as_json, [run.report() for run in runs], *(run.id for run in runs))
    if len(runs) < len(found):
        raise MarltuiError(f"{len(found) - len(runs)} of {len(found)} couldn't be imported.")


def export(
    reference: RunArgument,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="NAME.pt2 for torch.export, NAME.onnx for ONNX.")
    ],
    group: Annotated[str | None, typer.Option(metavar="G", help="Default: every group.")] = None,
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="AGENT", help="Only this one.")
    ] = None,
    at: AtOption = None,
    greedy: Annotated[
        bool, typer.Option("--greedy", help="Take the likeliest action even if `eval` samples.")
    ] = False,
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Save a policy that runs without marltui.

    Examples:
      marltui export last --out policy.pt2
      marltui export tag --agent adversary_0 --at 50 --out hunter.onnx
    """
    run = find_run(reference)
    check_destination(out, "--out")
    about = jobs.export(run, at, group, agent, out, greedy=greedy)
    if as_json:
        print_json(about)
        return
    agents = formatting.counted(sum(map(len, about["agents"].values())), "agent")
    acts = "acts greedily" if about["acting"] == "greedy" else "samples its actions, as eval does"
    show(f"Saved {out}: {agents} of {run.id} at {about['checkpoint']}. It {acts}.")
    rows = [
        (word, each["name"], each["dtype"], " × ".join(map(str, each["shape"])))
        for word, side in (("takes", "inputs"), ("gives", "outputs"))
        for each in about[side]
    ]
    print_table(rows, "  ")
