"""`marltui gif`"""

from pathlib import Path
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, RunArgument
from marltui.cli.output import print_json
from marltui.errors import UsageError
from marltui.runs.episodes import Recording, playable
from marltui.runs.home import find_run


def gif(
    reference: RunArgument,
    at: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="An id or iteration. Default: newest.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="Picks the episode.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: RUN-CHECKPOINT-seedS.gif, here.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Save an episode of a checkpoint as a GIF. It needs no display."""
    run = find_run(reference)
    saved = playable(run, at)
    out = out or Path(f"{run.id}-{saved.id}-seed{seed}.gif")
    if out.is_dir() or not out.parent.is_dir():
        raise UsageError(f"--out needs the name of a file in a folder that exists, not {out}.")
    episode = Recording(run, saved.path, seed, out).wait()
    if as_json:
        print_json(episode | {"checkpoint": saved.id, "seed": seed, "path": str(out.absolute())})
    else:
        returns = ", ".join(f"{k} {formatting.number(x)}" for k, x in episode["returns"].items())
        print(f"Saved {out}: {formatting.counted(episode['steps'], 'step')}, return {returns}.")
