"""The metrics of training's episodes: returns, lengths, and the numbers in `info`."""

from typing import Any

from marltui.learner.data.cohorts import Cohorts
from marltui.learner.data.flags import Flags
from marltui.learner.data.info_sums import InfoSums
from marltui.learner.data.rollout import Batch
from marltui.learner.observers.base import Iteration, Observer, Training


class EpisodeObserver(Observer):
    follows_episodes = True

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._flags, self._sums, self._cohorts = Flags(), InfoSums(), Cohorts()

    def after_collecting(self, iteration: Iteration, batch: Batch) -> None:
        env, max_steps = self.training.collector.env, self.training.config.task.max_steps
        summary = self._sums.completed(self._flags.completed(batch.episodes, env))
        by_episode = self._cohorts.metrics(summary, env.groups, max_steps)
        iteration.metrics |= by_episode | summary.info_metrics()
        for algorithm in self.training.algorithms.values():
            algorithm.episode_metrics = by_episode

    def state_dict(self) -> dict[str, Any]:
        return {
            "exits": self._flags.state_dict(),
            "sums": self._sums.state_dict(),
            "cohorts": self._cohorts.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._flags.load_state_dict(state["exits"])
        self._sums, self._cohorts = InfoSums(state["sums"]), Cohorts(state["cohorts"])
