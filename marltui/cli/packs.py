"""`marltui pack` and `marltui rerun`"""

from pathlib import Path
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, OverridesArgument, RunsArgument, TrustOption
from marltui.cli.launch import (
    DetachOption,
    NameOption,
    WaitOption,
    attend_run,
    attend_sweep,
    manner_of,
)
from marltui.cli.output import check_destination, print_result, say
from marltui.runs.home import find_runs


def pack(
    references: RunsArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The pack to write.")],
    as_json: JsonOption = False,
) -> None:
    """Write runs as one file, to keep or to hand on. It holds no secret.

    Example:
      marltui pack study baseline --out paper.pack
    """
    from marltui.client.packs.packing import pack as pack_runs

    check_destination(out, "--out")
    runs, notes = pack_runs(find_runs(references), out)
    for note in notes:
        say(note)
    size = out.stat().st_size
    result = {"path": str(out.absolute()), "bytes": size, "runs": runs, "notes": notes}
    saved = f"Saved {out}: {formatting.counted(len(runs), 'run')}, {formatting.memory(size)}."
    print_result(as_json, result, saved)


def rerun(
    reference: Annotated[
        str,
        typer.Argument(metavar="RUN|FILE", help="A run, a sweep, or a pack whose code you trust."),
    ],
    overrides: OverridesArgument = None,
    name: NameOption = None,
    detach: DetachOption = False,
    wait: WaitOption = False,
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train runs again, from their own config, changes and code.

    Examples:
      marltui rerun last seed=1
      marltui rerun paper.pack --name again --wait
    """
    from marltui.client.rerun import rerun as rerun_runs

    manner = manner_of(detach, wait, as_json)
    sweep, runs = rerun_runs(reference, overrides or [], name)
    if sweep is None:
        attend_run(runs[0], manner, as_json)
    else:
        say(f"Queued {formatting.counted(len(runs), 'run')} as the sweep {sweep}.")
        attend_sweep(sweep, runs, manner, as_json)
