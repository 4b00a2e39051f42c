"""`python -m marltui.learner.answers.crossplay`, with the players and their games as JSON on stdin.

Prints one JSON object on stdout: each game's returns by group and episode, or an `error`.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from marltui.errors import UsageError
from marltui.learner.answers.answering import answer
from marltui.learner.envs.spec import GroupSpec
from marltui.runs.run import Run


def play(
    players: Sequence[tuple[str, str]], games: Sequence[Mapping[str, int]], episodes: int, seed: int
) -> dict[str, Any]:
    """A player is a run folder and a checkpoint. A game gives each group its player's number."""
    # Imported here, since env workers load this module again and need no torch.
    from marltui.learner.checkpoints.loading import CPU, load_groups, use_threads_of
    from marltui.learner.evaluation import evaluate

    runs = [Run(Path(folder)) for folder, _ in players]
    use_threads_of(runs[0])
    configs, teams = zip(*map(load_groups, runs, [at for _, at in players]), strict=True)
    for run, team in zip(runs, teams, strict=True):
        for name, group in team.items():
            if (own := _describe(group.spec)) != (first := _describe(teams[0][name].spec)):
                raise UsageError(
                    f"Group {name} has {first} in {runs[0].id}, and {own} in {run.id}."
                )

    results = []
    for game in games:
        lineup = {name: teams[game[name]][name] for name in teams[0]}
        returns = evaluate(configs[0], lineup, episodes, seed, CPU)
        results.append({name: each.double().mean(1).tolist() for name, each in returns.items()})
    return {"returns": results}


def _describe(spec: GroupSpec) -> str:
    return f"observations {spec.observation} and actions {spec.action}"


if __name__ == "__main__":
    answer(lambda: play(**json.load(sys.stdin)))
