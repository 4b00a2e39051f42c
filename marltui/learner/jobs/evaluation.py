"""A checkpoint's returns, alone or against other checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from marltui.errors import UsageError
from marltui.learner.checkpoints.loader import CPU, load_groups, use_threads_of
from marltui.learner.data.evaluation import evaluate
from marltui.learner.envs.spec import GroupSpec
from marltui.runs.run import Run


def score(folder: str, at: str, episodes: int, seed: int) -> dict[str, Any]:
    use_threads_of(run := Run(Path(folder)))
    config, groups = load_groups(run, at)  # not on the GPU, which the run may be filling
    scores = {}
    for name, returns in evaluate(config, groups, episodes, seed, CPU).items():
        means = returns.double().mean(0)
        agents = dict(zip(groups[name].spec.agents, means.tolist(), strict=True))
        scores[name] = {"return": means.mean().item(), "agents": agents}
    return {"groups": scores}


def crossplay(
    players: Sequence[tuple[str, str]], games: Sequence[Mapping[str, int]], episodes: int, seed: int
) -> list[dict[str, list[float]]]:
    """Each game's returns, by group and episode.

    A player is a run folder and a checkpoint. A game gives each group its player's number.
    """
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
    return results


def _describe(spec: GroupSpec) -> str:
    return f"observations {spec.observation} and actions {spec.action}"
