"""Evaluations during training: of the policies as they are, and against random players."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

from marltui.learner.data.collection import Actor
from marltui.learner.data.evaluation import Evaluation, Watch, evaluate, seed_at
from marltui.learner.data.rollout import Batch
from marltui.learner.observers.base import Iteration, Observer, Training
from marltui.learner.opponents.opposed import OpposedGroups
from marltui.learner.optim.non_finite import NonFiniteError

Play = Callable[[Mapping[str, Actor]], Evaluation]
# Progress against random players is quickest at first, so these iterations are evaluated too.
EARLY_MATCHES = (2, 4, 8, 16)


class _Evaluating(Observer):
    @property
    def is_due(self) -> bool:
        experiment = self.training.config.experiment
        return experiment.evaluation and self.training.passed(experiment.evaluation_interval)

    @property
    def n_episodes(self) -> int:
        return self.training.config.experiment.evaluation_episodes

    def _record(
        self,
        iteration: Iteration,
        measure: Callable[[Play], dict[str, float]],
        watch: Watch | None = None,
    ) -> None:
        training, config, env = self.training, self.training.config, self.training.collector.env
        if training.broken_modules():
            return

        def play(actors: Mapping[str, Actor]) -> Evaluation:
            count, seed = self.n_episodes, seed_at(config, training.iteration)
            given = count, seed, env.device, iteration.safe_point, env.carry_over()
            return evaluate(config, actors, *given, watch)

        with iteration.timing("evaluate"):
            try:
                iteration.metrics |= {f"eval_{key}": x for key, x in measure(play).items()}
            except NonFiniteError as error:
                training.incidents.add(error, "That evaluation was dropped.")


class EvaluationObserver(_Evaluating):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self.returns: dict[str, list[float]] = {}
        """Each group's returns by episode, if the last iteration had an evaluation."""

    def after_iteration(self, iteration: Iteration) -> None:
        self.returns, training, config = {}, self.training, self.training.config
        if self.is_due:
            self._record(iteration, self._scores, training.callbacks.watcher)
        # With another run's weights, the first episodes can't stand for a random policy's.
        warm = any(config.for_group(name).init_from for name in training.players.learners)
        if warm and config.experiment.evaluation and training.iteration == 1:
            self._record(iteration, self._baseline)

    def _scores(self, play: Play) -> dict[str, float]:
        played = play(self.training.players.in_evaluation)
        self.returns, self.training.collector.env.flags = played.returns(), played.flags
        return played.metrics()

    def _baseline(self, play: Play) -> dict[str, float]:
        returns = play(self.training.players.at_random).returns()
        return {f"random_return/{name}": fmean(x) for name, x in returns.items()}


class OpponentsObserver(_Evaluating):
    """Opposed sides' returns cancel, so each side's progress is measured against random players."""

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self.opposed = OpposedGroups(training.algorithms)

    @property
    def n_episodes(self) -> int:
        """Only these show progress, and a vectorised simulator plays more at little cost."""
        config = self.training.config
        return max(super().n_episodes, config.n_envs * config.takes_any_n_envs)

    def after_collecting(self, iteration: Iteration, batch: Batch) -> None:
        self.opposed.follow(batch.episodes.steps)

    def after_iteration(self, iteration: Iteration) -> None:
        training, experiment = self.training, self.training.config.experiment
        is_early = training.frames < experiment.evaluation_interval
        has_match = experiment.evaluation and is_early and training.iteration in EARLY_MATCHES
        if self.opposed.exists and (self.is_due or has_match):
            self._record(iteration, self._progress)

    def _progress(self, play: Play) -> dict[str, float]:
        players = self.training.players
        return self.opposed.progress(players.in_evaluation, players.learners, play)

    def state_dict(self) -> dict[str, Any]:
        return self.opposed.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.opposed.load_state_dict(state)
