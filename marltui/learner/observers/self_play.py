"""Drawing each iteration's earlier self, for the groups with `plays=past`."""

import random
from typing import Any

from marltui.learner.data.rollout import Batch
from marltui.learner.observers.base import Iteration, Observer
from marltui.learner.randomness import derive_seed


class SelfPlayObserver(Observer):
    def before_collecting(self, iteration: Iteration) -> None:
        training, config = self.training, self.training.config
        adding = training.passed(config.experiment.pool_interval)
        for name, play in training.players.self_play.items():
            seed = derive_seed(config.seed, f"pool of {name}", training.iteration)
            play.draw(random.Random(seed), adding, config.in_iteration_from(name, training.frames))

    def after_collecting(self, iteration: Iteration, batch: Batch) -> None:
        for play in self.training.players.self_play.values():
            play.keep_own(batch.experience)

    def state_dict(self) -> dict[str, Any]:
        return {name: play.state_dict() for name, play in self.training.players.self_play.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, play in self.training.players.self_play.items():
            play.load_state_dict(state.get(name, []))  # a fork may have turned it on
