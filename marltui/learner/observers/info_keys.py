"""Whether the env gives the keys of `info` that an algorithm or a callback has asked for."""

from marltui.errors import UsageError, suggest
from marltui.learner.data.rollout import Batch
from marltui.learner.observers.base import Iteration, Observer, Training


class InfoKeysObserver(Observer):
    """A missing key reads as 0, so a mistyped one would train on nothing, unnoticed."""

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._seen: dict[str, set[str]] | None = None

    def after_collecting(self, iteration: Iteration, batch: Batch) -> None:
        training = self.training
        if training.iteration == 0:
            self._seen = {name: set() for name in batch.episodes.info}
        if (seen := self._seen) is None:
            return
        for name, totals in batch.episodes.info.items():
            seen[name].update(key for key, each in totals.items() if each.given)
        # A simulator in Python may give a key only as an episode ends.
        if not (training.config.task.family.vectorised or batch.episodes.steps.over.any()):
            return
        self._seen, anywhere = None, sorted(set().union(*seen.values()))
        for name in training.players.learners:
            for key in (x for x in training.algorithms[name].info_keys if x not in seen[name]):
                raise UsageError(
                    f"The algorithm of group {name} needs the number {key!r} in its agents' info, "
                    f"and the env has given none. {suggest(key, sorted(seen[name]))}"
                )
        training.notices += (
            f"A callback asks for {key!r} in info, and the env has given no such number so far. "
            f"It reads as 0. {suggest(key, anywhere)}"
            for key in training.callbacks.info_keys
            if key not in anywhere
        )
