"""`experiment.gamma=auto`: a horizon of about a fifth of how long an episode can last."""

import math

from marltui.learner.data.rollout import Batch
from marltui.learner.observers.base import Iteration, Observer, Training

# By the least length of an episode. There are few values, since each needs new captures.
GAMMAS = {0: 0.9, 100: 0.95, 250: 0.98, 500: 0.99}
# Where agents end their episodes, as by falling, a short horizon would keep the episodes short.
ROOM_TO_GROW = 4


class HorizonObserver(Observer):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self.load_state_dict({"longest": 0, "possible": 0})

    def after_collecting(self, iteration: Iteration, batch: Batch) -> None:
        lengths = batch.episodes.steps.length.nan_to_num()
        if (longest := int(lengths.max())) > self._longest:
            is_lone = int((lengths == longest).sum()) == 1  # a time limit ends many alike
            limit = self.training.config.task.max_steps or math.inf
            possible = int(min(ROOM_TO_GROW * longest, limit)) if is_lone else longest
            self.load_state_dict({"longest": longest, "possible": max(self._possible, possible)})
        for name in self.training.players.learners:
            if self.training.config.for_group(name).experiment.gamma == "auto":
                iteration.metrics[f"gamma/{name}"] = self.training.algorithms[name].gamma

    def state_dict(self) -> dict[str, int]:
        return {"longest": self._longest, "possible": self._possible}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._longest, self._possible = state["longest"], state["possible"]
        gamma = max(x for least, x in GAMMAS.items() if least <= self._possible)
        for algorithm in self.training.algorithms.values():
            algorithm.take_auto_gamma(gamma)
