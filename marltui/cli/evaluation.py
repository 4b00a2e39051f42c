"""`marltui eval`"""

import json
import subprocess
import sys
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli.arguments import JsonOption, RunArgument
from marltui.cli.output import print_json, print_table
from marltui.errors import MarltuiError
from marltui.runs.home import find_run


def evaluate(
    reference: RunArgument,
    at: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="An id or iteration. Default: newest.")
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Default: experiment.evaluation_episodes."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="Picks the episodes.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Score a checkpoint, on the CPU and without disturbing the run."""
    run = find_run(reference)
    run.manifest()  # refuses a newer format
    checkpoint = run.checkpoints.find(at)
    episodes = episodes or run.config()["experiment"]["evaluation_episodes"]
    arguments = map(str, (run.path, checkpoint.path, episodes, seed))
    command = [sys.executable, "-P", "-m", "marltui.learner.scoring", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    result = json.loads(done.stdout or "{}")
    if "groups" not in result:
        cause = result.get("error", f"It exited with status {done.returncode}.")
        raise MarltuiError(f"Evaluating {checkpoint.id} of {run.id} failed. {cause}")

    if as_json:
        about = {"checkpoint": checkpoint.id, "iteration": checkpoint.iteration}
        print_json(result | about | {"episodes": episodes, "seed": seed})
        return
    print(f"{run.id} at {checkpoint.id}, mean return of {episodes} episodes:")
    rows = []
    for name, group in result["groups"].items():
        rows.append((name, formatting.number(group["return"])))
        rows += [(f"  {agent}", formatting.number(x)) for agent, x in group["agents"].items()]
    print_table(rows)
