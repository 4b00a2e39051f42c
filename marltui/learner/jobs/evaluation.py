"""A checkpoint's returns, alone or against other checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from marltui.config.composing.validation import validate
from marltui.errors import UsageError
from marltui.learner.checkpoints.loader import CPU, opened, use_threads_of
from marltui.learner.data.evaluation import acting_in, evaluate
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.opponents.actors import AsEvaluated
from marltui.learner.opponents.players import actors_for
from marltui.runs.run import Run


def score(
    folder: str,
    at: str,
    episodes: int,
    seed: int,
    values: dict[str, Any] | None = None,
    record: str | None = None,
) -> dict[str, Any]:
    """On the CPU, since the run may fill its GPU. `values` are its config, with any overrides."""
    use_threads_of(run := Run(Path(folder)))
    trained = validate(run.checkpoints.find(at).steering().config)
    with opened(run, at, validate(values) if values else None) as loaded:
        config, algorithms, carry_over, valued = loaded
        actors, recorder = actors_for(config, algorithms, run.path, trained), None
        if record:
            from marltui.learner.jobs.recording import Recorder, Values  # needs an extra

            # A critic takes the inputs that its own policy is shown.
            valued = [name for name in valued if actors[name].inputs is algorithms[name].inputs]
            recorder = Recorder(Values(algorithms, valued), Path(record).parent)
            config = config.with_experiment(parallel_collection=False)
        evaluation = evaluate(
            config, actors, episodes, seed, CPU, lambda: None, carry_over, recorder
        )
        if recorder and record:
            recorder.write(Path(record))
    metrics, per_episode = evaluation.metrics(), evaluation.per_episode()
    scores = {
        name: {
            "return": metrics[f"return/{name}"],
            "agents": {agent: metrics[f"return/{name}/{agent}"] for agent in spec.agents},
        }
        for name, spec in evaluation.specs.items()
    }
    return {
        "groups": scores,
        "metrics": metrics,
        "std": evaluation.std(),
        "per_episode": per_episode,
    }


def crossplay(
    players: Sequence[tuple[str, str]], games: Sequence[Mapping[str, int]], episodes: int, seed: int
) -> list[dict[str, list[float]]]:
    """Each game's returns, by group and episode.

    A player is a run folder and a checkpoint. A game gives each group its player's number.
    """
    runs = [Run(Path(folder)) for folder, _ in players]
    use_threads_of(runs[0])
    teams = []
    for run, (_, at) in zip(runs, players, strict=True):
        with opened(run, at) as loaded:
            actors = actors_for(loaded.config, loaded.algorithms, run.path)
        acting = acting_in(loaded.config, actors)
        teams.append({name: AsEvaluated(x, acting) for name, x in actors.items()})
    for run, team in zip(runs, teams, strict=True):
        for name, group in team.items():
            own, first = (_describe(x.inputs.env_spec) for x in (group, teams[0][name]))
            if own != first:
                raise UsageError(
                    f"Group {name} has {first} in {runs[0].id}, and {own} in {run.id}."
                )

    results = []
    with opened(runs[0], players[0][1]) as (config, _, carry_over, _valued):
        for game in games:
            actors = {name: teams[game[name]][name] for name in teams[0]}
            results.append(
                evaluate(config, actors, episodes, seed, CPU, carry_over=carry_over).returns()
            )
    return results


def _describe(spec: GroupSpec) -> str:
    return f"observations {spec.observation} and actions {spec.action}"
