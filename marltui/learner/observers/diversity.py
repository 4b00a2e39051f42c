"""How differently each group's agents act, measured after it has learned."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Experience
from marltui.learner.observers.base import Iteration, Observer, Training
from marltui.learner.sharing.diversity import (
    MOST_BLOCKS_COMPARED,
    Diversity,
    between_blocks,
    diversity,
    diversity_from,
    frames_to_compare,
)


class DiversityObserver(Observer):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._measured: dict[str, Diversity] = {}

    def of(self, group: str, safe_point: Callable[[], None] = lambda: None) -> Diversity:
        if group not in self._measured:
            algorithm = self.training.algorithms[group]
            n_frames = frames_to_compare(self.training.config, algorithm)
            self._measured[group] = diversity(algorithm, n_frames, safe_point)
        return self._measured[group]

    def after_learning(
        self, iteration: Iteration, algorithm: Algorithm, experience: Experience
    ) -> None:
        n_frames = frames_to_compare(self.training.config, algorithm)
        with iteration.timing("diversity"):
            between = between_blocks(algorithm, n_frames, iteration.safe_point)
        iteration.later("diversity", between, partial(self._metrics, algorithm))

    def _metrics(self, algorithm: Algorithm, between: list[Tensor]) -> dict[str, float]:
        name, agents = algorithm.spec.name, algorithm.spec.agents
        self._measured[name] = snd, distances = diversity_from(algorithm, between)
        if not math.isfinite(snd):  # the weights are broken, which ends the run
            return {}
        metrics, few = {f"snd/{name}": snd}, len(agents) <= MOST_BLOCKS_COMPARED
        if max(algorithm.policy.blocks) > 0 and few and distances is not None:
            rows = distances.tolist()
            for (row, one), (column, other) in combinations(enumerate(agents), 2):
                metrics[f"distance/{name}/{one}/{other}"] = rows[row][column]
        return metrics

    def after_regrouping(self, group: str) -> None:
        self._measured.pop(group, None)

    def load_state_dict(self, state: Any) -> None:
        self._measured.clear()
