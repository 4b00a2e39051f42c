"""`marltui eval` and `marltui gif`"""

from pathlib import Path
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import AtOption, EpisodesOption, JsonOption, RunArgument, SeedOption
from marltui.cli.output import check_destination, print_json, print_table
from marltui.client.jobs import score
from marltui.runs.episodes import Recording, playable
from marltui.runs.home import find_run


def evaluate(
    reference: RunArgument,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OVERRIDE]...", help="task.KEY=VALUE, or groups.G.plays=PLAYER."),
    ] = None,
    at: AtOption = None,
    episodes: EpisodesOption = None,
    seed: SeedOption = 0,
    per_episode: Annotated[
        bool, typer.Option("--per-episode", help="Also give each episode's.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a checkpoint, on the CPU and without disturbing the run.

    \b
    Examples:
      marltui eval last
      marltui eval tag --at 20 --episodes 200 --json
      marltui eval tag groups.agent.plays=random
    """
    run = find_run(reference)
    result = score(run, at, episodes, seed, per_episode, overrides or [])
    if as_json:
        print_json(result)
        return
    count = formatting.counted(result["episodes"], "episode")
    print(f"{run.id} at {result['checkpoint']}, over {count}:")
    metrics = result["metrics"]
    rows = [[key, _cell(metrics, key), _cell(result["std"], key)] for key in metrics]
    print_table([["", "mean", "std"], *rows])
    if per_episode:
        keys = [key for key in metrics if not (key.startswith("return/") and key.count("/") > 1)]
        each = enumerate(result["per_episode"], 1)
        print()
        print_table(
            [["episode", *keys], *([str(n), *(_cell(x, k) for k in keys)] for n, x in each)]
        )


def _cell(values: dict[str, float], key: str) -> str:
    return formatting.number(values[key]) if key in values else ""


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
