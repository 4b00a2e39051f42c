"""Scoring a checkpoint, in a process of its own so that the caller never loads torch."""

import json
import subprocess
import sys
from typing import Any

from marltui.errors import MarltuiError
from marltui.runs.run import Run


def score(run: Run, at: str | None, episodes: int | None, seed: int) -> dict[str, Any]:
    run.manifest()  # refuses a newer format
    checkpoint = run.checkpoints.find(at)
    episodes = episodes or run.config()["experiment"]["evaluation_episodes"]
    arguments = map(str, (run.path, checkpoint.id, episodes, seed))
    command = [sys.executable, "-P", "-m", "marltui.learner.scoring", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    result: dict[str, Any] = json.loads(done.stdout or "{}")
    if "groups" not in result:
        cause = result.get("error", f"It exited with status {done.returncode}.")
        raise MarltuiError(f"Evaluating {checkpoint.id} of {run.id} failed. {cause}")
    about = {"checkpoint": checkpoint.id, "iteration": checkpoint.iteration}
    return result | about | {"episodes": episodes, "seed": seed}
