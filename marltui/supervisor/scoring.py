"""A checkpoint's returns."""

from typing import Any

from marltui.errors import MarltuiError
from marltui.runs.run import Run
from marltui.supervisor.asking import ask


def score(run: Run, at: str | None, episodes: int | None, seed: int) -> dict[str, Any]:
    checkpoint = run.find_checkpoint(at)
    episodes = episodes or run.config()["experiment"]["evaluation_episodes"]
    try:
        result = ask("scoring", run.path, checkpoint.id, episodes, seed)
    except MarltuiError as error:
        raise MarltuiError(f"Evaluating {checkpoint.id} of {run.id} failed. {error}") from None
    about = {"checkpoint": checkpoint.id, "iteration": checkpoint.iteration}
    return result | about | {"episodes": episodes, "seed": seed}
