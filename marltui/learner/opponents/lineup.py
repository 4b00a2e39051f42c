"""Who acts for each group, as `groups.G.plays` has it."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marltui.config.schema import Config
from marltui.config.sharing import check_group
from marltui.config.values import is_code
from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.algorithms.factory import make_group
from marltui.learner.checkpoints.loader import CPU, code_of, policy_for
from marltui.learner.checkpoints.transfer import Saved
from marltui.learner.data.collection import Actor
from marltui.learner.data.experience import Experience
from marltui.learner.opponents.players import Frozen, FunctionPlayer, RandomPlayer, StandIn
from marltui.learner.opponents.self_play import SelfPlay
from marltui.learner.randomness import derive_seed
from marltui.learner.user_code import load
from marltui.runs.sources import find_source


def actors_for(
    config: Config, groups: Mapping[str, Algorithm], folder: Path, trained: Config | None = None
) -> dict[str, Actor]:
    """In evaluation, where `past` is the newest self.

    `trained` is the run's own config, if `config` has overrides.
    """
    actors: dict[str, Actor] = dict(groups)
    for name, player in config.plays.items():
        check_group(name, list(groups))
        group = groups[name]
        if player == "random":
            actors[name] = RandomPlayer(group)
        elif player == "past":
            actors[name] = StandIn(group, _twin_of(name, trained or config, groups) or group)
        elif is_code(player):
            actors[name] = FunctionPlayer(group, load(player))
        else:
            saved = Saved.read(source := find_source(player, folder))
            with code_of(source.run, saved.steering.changes):
                policy = policy_for(group.inputs.env_spec, saved, player, group.device)
            actors[name] = Frozen(group, policy)
    return actors


def learned(config: Config, groups: Mapping[str, Algorithm]) -> dict[str, tuple[Algorithm, int]]:
    """For each agent that the run has a policy for, that policy's group and the agent's place."""
    return {
        agent: ((_twin_of(name, config, groups) if name in config.plays else None) or group, place)
        for name, group in groups.items()
        for place, agent in enumerate(group.spec.agents)
        if config.plays.get(name, "past") == "past"
    }


class Lineup:
    def __init__(self, config: Config, groups: Mapping[str, Algorithm], folder: Path) -> None:
        self.in_evaluation = actors_for(config, groups, folder)
        self.in_training = dict(self.in_evaluation)
        self.learners = [name for name in groups if name not in config.plays]
        self._self_play: dict[str, SelfPlay] = {}
        for name in (name for name, player in config.plays.items() if player == "past"):
            twin = _twin_of(name, config, groups)
            learner, alone = twin or groups[name], len(groups) == 1
            if learner.spec.name in self._self_play or (alone and len(learner.spec.agents) == 1):
                raise UsageError(f"groups.{name}.plays=past takes two sides, each with an agent.")
            if config.n_envs < 2:
                raise UsageError(f"groups.{name}.plays=past takes two envs or more.")
            own, spec = config.for_group(learner.spec.name), learner.inputs.env_spec
            double = make_group(Setup(own, spec, learner.sharing, learner.device, CPU, 1))
            play = SelfPlay(learner, double, twin and groups[name], alone, config.n_envs)
            self._self_play[learner.spec.name] = play
            self.in_training |= play.actors
        self.learners = [x for x in groups if x in self.learners or x in self._self_play]
        if not self.learners:
            raise UsageError("Every group is played for, so none would learn. Use `marltui eval`.")
        self.at_random = self.in_evaluation | {x: RandomPlayer(groups[x]) for x in self.learners}

    def draw_opponents(self, seed: int, iteration: int, adding: bool) -> None:
        for name, play in self._self_play.items():
            play.draw(random.Random(derive_seed(seed, f"pool of {name}", iteration)), adding)

    def keep_own(self, experience: dict[str, Experience]) -> None:
        for play in self._self_play.values():
            play.keep_own(experience)

    def state_dict(self) -> dict[str, Any]:
        return {name: play.state_dict() for name, play in self._self_play.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, play in self._self_play.items():
            play.load_state_dict(state.get(name, []))


def _twin_of(name: str, config: Config, groups: Mapping[str, Algorithm]) -> Algorithm | None:
    """A group that learns, and could take this one's seats."""

    def form(group: Algorithm) -> object:
        return len(group.spec.agents), group.spec.observation, repr(group.spec.action)

    others = (x for other, x in groups.items() if other != name and other not in config.plays)
    return next((each for each in others if form(each) == form(groups[name])), None)
