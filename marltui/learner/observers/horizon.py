"""`experiment.gamma=auto`: a horizon of about a fifth of the longest episode so far."""

from marltui.learner.data.rollout import Batch
from marltui.learner.observers.base import Iteration, Observer, Training

# By the least length of an episode. There are few values, since each needs new captures.
GAMMAS = {0: 0.9, 100: 0.95, 250: 0.98, 500: 0.99}


class HorizonObserver(Observer):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self.load_state_dict(0)

    def after_collecting(self, iteration: Iteration, batch: Batch) -> None:
        longest = int(batch.episodes.steps.length.nan_to_num().max())
        self.load_state_dict(max(self._longest, longest))
        for name in self.training.players.learners:
            if self.training.config.for_group(name).experiment.gamma == "auto":
                iteration.metrics[f"gamma/{name}"] = self.training.algorithms[name].gamma

    def state_dict(self) -> int:
        return self._longest

    def load_state_dict(self, state: int) -> None:
        self._longest = state
        for algorithm in self.training.algorithms.values():
            algorithm.take_auto_gamma(max(x for least, x in GAMMAS.items() if least <= state))
