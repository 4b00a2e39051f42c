"""`marltui eval` and `marltui gif`"""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from marltui import formatting
from marltui.cli.arguments import (
    RUN_HELP,
    SWEEP_HELP,
    AtOption,
    JsonOption,
    RunArgument,
    SeedOption,
    TrustOption,
)
from marltui.cli.output import check_destination, print_json, print_table, say, show
from marltui.errors import MarltuiError, UsageError
from marltui.runs.episodes import Recording, playable
from marltui.runs.home import find_run, find_runs, find_sweep
from marltui.runs.run import Run
from marltui.runs.state.evaluations import FINAL_EPISODES, check_evaluation_name


def evaluate(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN... [OVERRIDE]...",
            help=f"{RUN_HELP} {SWEEP_HELP} Then task.KEY=VALUE, or groups.G.plays=PLAYER.",
        ),
    ],
    at: AtOption = None,
    episodes: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help=f"Default: experiment.evaluation_episodes, or {FINAL_EPISODES} with --as.",
        ),
    ] = None,
    seed: SeedOption = 0,
    name: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="Store each result, for `compare --eval NAME`."),
    ] = None,
    per_episode: Annotated[
        bool, typer.Option("--per-episode", help="Also give each episode's.")
    ] = False,
    record: Annotated[
        Path | None,
        typer.Option(metavar="FILE.parquet", help="Also write each agent's steps as a table."),
    ] = None,
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score a checkpoint of each run, on the CPU and without disturbing the run.

    One run is scored here and now. Several take their turn in the local queue, or on Slurm,
    and get a line each.

    \b
    Examples:
      marltui eval last
      marltui eval tag --at 20 --episodes 200 --json
      marltui eval tag groups.agent.plays=random
      marltui eval tag --record steps.parquet
      marltui eval study task.n_agents=8 --episodes 200 --as eight
    """
    from marltui.client.evaluations import EvaluationRequest, evaluate_in_turn, evaluate_now

    count = next((n for n, word in enumerate(words) if n and "=" in word), len(words))
    runs = find_runs(words[:count], whole=name is not None)
    if name is not None:
        check_evaluation_name(name)
        episodes = episodes or FINAL_EPISODES
    overrides = words[count:]
    request = EvaluationRequest(
        name=name, at=at, overrides=overrides, episodes=episodes, seed=seed, per_episode=per_episode
    )
    is_one = count == 1 and find_sweep(words[0]) is None
    if record is not None:
        check_destination(record, "--record")
        if not is_one or record.suffix.lower() != ".parquet":
            raise UsageError("--record takes one run, and a file whose name ends in .parquet.")
    if is_one:
        result = evaluate_now(runs[0], request, record)
        print_json(result) if as_json else _print_scores(runs[0], result, per_episode)
        return
    results, faults = [], 0
    with closing(evaluate_in_turn(runs, request, say)) as outcomes:
        for run, outcome in zip(runs, outcomes, strict=True):
            if isinstance(outcome, MarltuiError):
                faults += 1
                say(str(outcome))
            elif as_json:
                results.append({"id": run.id} | outcome)
            elif per_episode:
                _print_scores(run, outcome, per_episode)
            else:
                _print_returns(run, outcome)
    if as_json:
        print_json(results)
    if faults:
        raise MarltuiError(f"{faults} of {len(runs)} runs couldn't be evaluated.")


def _heading(run: Run, result: dict[str, Any]) -> str:
    count = formatting.counted(result["episodes"], "episode")
    return f"{run.id} at {result['checkpoint']}, over {count}:"


def _print_returns(run: Run, result: dict[str, Any]) -> None:
    returns = []
    for key in (f"return/{group}" for group in result["groups"]):
        spread = f" (std {std})" if (std := _cell(result["std"], key)) else ""
        returns.append(f"{key} {_cell(result['metrics'], key)}{spread}")
    show(f"{_heading(run, result)} {', '.join(returns)}")


def _print_scores(run: Run, result: dict[str, Any], per_episode: bool) -> None:
    show(_heading(run, result))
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
    _trust: TrustOption = False,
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
        show(f"Saved {out}: {formatting.counted(episode['steps'], 'step')}, return {returns}.")
