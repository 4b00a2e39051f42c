"""The final checkpoints of a trial's forks, scored on one and the same game."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from marltui.config.composing.validation import validate
from marltui.config.schema import Config
from marltui.errors import one_line
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.checkpoints.loader import CPU, opened, use_threads_of
from marltui.learner.checkpoints.serialization import load_checkpoint
from marltui.learner.data.evaluation import evaluate
from marltui.learner.opponents.opposed import OpposedGroups
from marltui.learner.opponents.players import actors_for, learned
from marltui.learner.randomness import derive_seed
from marltui.runs.run import Run
from marltui.vault import masked


def score_pairs(pairs: Sequence[tuple[str, str]], key: str, episodes: int) -> list[dict[str, Any]]:
    """For each pair of folders, without the change and with it: its `scores`, or an `error`.

    All play the first one's game. A pair has one seed, and the next has another, so that the luck
    of the episodes counts toward the trial's interval.
    """
    runs = [(Run(Path(old)), Run(Path(new))) for old, new in pairs]
    use_threads_of(host := runs[0][0])
    results: list[dict[str, Any]] = []
    for old, new in runs:
        try:
            game = _config_of(host).model_copy(update={"seed": _config_of(old).seed})
            results.append({"scores": _score_pair(old, new, game, key, episodes)})
        except Exception as error:
            results.append({"error": masked(one_line(error))})
    return results


def _score_pair(old: Run, new: Run, game: Config, key: str, episodes: int) -> list[float | None]:
    opposed = load_checkpoint(old.checkpoints.find(None).path)["observers"]["opponents"]
    scores: list[float | None] = []
    unchanged: dict[str, Algorithm] = {}
    for fork in (old, new):
        config = _config_of(fork)
        with opened(fork, None, config.model_copy(update={"task": game.task})) as loaded:
            algorithms, unchanged = loaded.algorithms, unchanged or loaded.algorithms
            # One that the change has played for is as it was at the fork, and too easy to beat.
            learners = _learners(game, unchanged)
            algorithms |= {x: unchanged[x] for x in learners - _learners(config, algorithms)}
            actors = actors_for(game, algorithms, old.path)
            play = partial(
                evaluate,
                game,
                n_episodes=episodes,
                seed=derive_seed(game.seed, "trial"),
                device=CPU,
                carry_over=loaded.carry_over,
            )
            if "return_vs_random" in key.partition("/")[0]:
                sides = OpposedGroups(algorithms)
                sides.load_state_dict(opposed)
                scores.append(sides.progress(actors, learners, play).get(key))
            else:
                scores.append(play(actors).metrics().get(key))
    return scores


def _config_of(run: Run) -> Config:
    return validate(run.checkpoints.find(None).steering().config)


def _learners(config: Config, algorithms: Mapping[str, Algorithm]) -> set[str]:
    return {algorithm.spec.name for algorithm, _ in learned(config, algorithms).values()}
