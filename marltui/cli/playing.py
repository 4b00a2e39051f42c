"""`marltui gif`"""

from pathlib import Path
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import AtOption, JsonOption, RunArgument
from marltui.cli.output import check_destination, print_json
from marltui.runs.episodes import Recording, playable
from marltui.runs.home import find_run


def gif(
    reference: RunArgument,
    at: AtOption = None,
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="Picks the episode.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: RUN-CHECKPOINT-seedS.gif, here.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Save an episode of a checkpoint as a GIF. It needs no display.

    \b
    Example:
      marltui gif last --at 20 --seed 3 --out chase.gif
    """
    run = find_run(reference)
    saved = playable(run, at)
    out = out or Path(f"{run.id}-{saved.id}-seed{seed}.gif")
    check_destination(out, "--out")
    episode = Recording(run, saved.path, seed, out).result()
    if as_json:
        print_json(episode | {"checkpoint": saved.id, "seed": seed, "path": str(out.absolute())})
    else:
        returns = ", ".join(f"{k} {formatting.number(x)}" for k, x in episode["returns"].items())
        print(f"Saved {out}: {formatting.counted(episode['steps'], 'step')}, return {returns}.")
