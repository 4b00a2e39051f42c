"""Who acts for each group, as `groups.G.plays` has it."""

from collections.abc import Mapping
from pathlib import Path

from marltui.config.schema import Config
from marltui.config.sections.sharing import check_group
from marltui.config.sections.values import is_code
from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.algorithms.factory import make_algorithm
from marltui.learner.checkpoints.loader import CPU, policy_for
from marltui.learner.checkpoints.transfer import Saved
from marltui.learner.code.imports import code_of
from marltui.learner.data.collection import Actor
from marltui.learner.opponents.actors import Frozen, FunctionPlayer, RandomPlayer, StandIn
from marltui.learner.opponents.self_play import SelfPlay
from marltui.learner.user_code import load
from marltui.runs.sources import find_source


def actors_for(
    config: Config, algorithms: Mapping[str, Algorithm], folder: Path, trained: Config | None = None
) -> dict[str, Actor]:
    """In evaluation, where `past` is the newest self.

    `trained` is the run's own config, if `config` has overrides.
    """
    actors: dict[str, Actor] = dict(algorithms)
    for name, player in config.plays.items():
        check_group(name, list(algorithms))
        algorithm = algorithms[name]
        if player == "random":
            actors[name] = RandomPlayer(algorithm)
        elif player == "past":
            actors[name] = StandIn(
                algorithm, _twin_of(name, trained or config, algorithms) or algorithm
            )
        elif is_code(player):
            actors[name] = FunctionPlayer(algorithm, load(player))
        else:
            saved = Saved.read(source := find_source(player, folder))
            with code_of(source.run, saved.steering.changes):
                policy = policy_for(algorithm.inputs.env_spec, saved, player, algorithm.device)
            actors[name] = Frozen(algorithm, policy)
    return actors


def learned(
    config: Config, algorithms: Mapping[str, Algorithm]
) -> dict[str, tuple[Algorithm, int]]:
    """For each agent that the run has a policy for, that policy's group and the agent's place."""
    return {
        agent: (
            (_twin_of(name, config, algorithms) if name in config.plays else None) or algorithm,
            place,
        )
        for name, algorithm in algorithms.items()
        for place, agent in enumerate(algorithm.spec.agents)
        if config.plays.get(name, "past") == "past"
    }


class Players:
    def __init__(self, config: Config, algorithms: Mapping[str, Algorithm], folder: Path) -> None:
        self.in_evaluation = actors_for(config, algorithms, folder)
        self.in_training = dict(self.in_evaluation)
        self.learners = [name for name in algorithms if name not in config.plays]
        self.self_play: dict[str, SelfPlay] = {}
        """By the name of the group that learns."""
        for name in (name for name, player in config.plays.items() if player == "past"):
            twin = _twin_of(name, config, algorithms)
            learner, alone = twin or algorithms[name], len(algorithms) == 1
            if learner.spec.name in self.self_play or (alone and len(learner.spec.agents) == 1):
                raise UsageError(f"groups.{name}.plays=past takes two sides, each with an agent.")
            if config.n_envs < 2:
                raise UsageError(f"groups.{name}.plays=past takes two envs or more.")
            own, spec = config.for_group(learner.spec.name), learner.inputs.env_spec
            double = make_algorithm(Setup(own, spec, learner.sharing, learner.device, CPU, 1))
            play = SelfPlay(learner, double, twin and algorithms[name], alone, config.n_envs)
            self.self_play[learner.spec.name] = play
            self.in_training |= play.actors
        self.learners = [x for x in algorithms if x in self.learners or x in self.self_play]
        if not self.learners:
            raise UsageError("Every group is played for, so none would learn. Use `marltui eval`.")
        self.at_random = self.in_evaluation | {
            x: RandomPlayer(algorithms[x]) for x in self.learners
        }


def _twin_of(name: str, config: Config, algorithms: Mapping[str, Algorithm]) -> Algorithm | None:
    """A group that learns, and could take this one's seats."""

    def form(algorithm: Algorithm) -> object:
        return len(algorithm.spec.agents), algorithm.spec.observation, repr(algorithm.spec.action)

    others = (x for other, x in algorithms.items() if other != name and other not in config.plays)
    return next((each for each in others if form(each) == form(algorithms[name])), None)
