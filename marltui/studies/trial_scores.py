"""The scores of a trial's forks: over the same frames, or from evaluations on the same game."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from marltui.config.composing.validation import validate
from marltui.config.schema import Config
from marltui.errors import MarltuiError
from marltui.processes import Job
from marltui.reports.samples import read_track
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.runs.studies import Trial
from marltui.studies.fairness import episodes_for, game_of, is_of_episodes

Pair = tuple[float, float]
"""The scores of one seed, without the change and with it."""


class TrialScores:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._evaluation: tuple[Job, Future[Any]] | None = None

    def pairs(self, statuses: Sequence[Status]) -> list[Pair] | None:
        """Score forks that have ended. Returns None while they are being evaluated."""
        if self._evaluation is not None:
            return self._evaluated(self._evaluation[1]) if self._evaluation[1].done() else None
        trial, key = self._trial, self._trial.score.key
        forks = [
            fork
            for pair in zip(statuses[::2], statuses[1::2], strict=True)
            if all(each.state is State.FINISHED for each in pair)
            for fork in pair
        ]
        if not forks:
            return []
        configs = [validate(Run(each.path).config()) for each in forks]
        # A schedule or a callback may have taken them to different games on the way.
        games = [game_of(config, key) for config in configs]
        if trial.episodes is None and all(game == games[0] for game in games):
            scores = self._from_metrics(forks, configs)
            return _whole(list(zip(scores[::2], scores[1::2], strict=True)))
        if not is_of_episodes(key):
            trial.notes.append(f"The forks ended in different games, where {key} isn't comparable.")
            return []
        trial.episodes = trial.episodes or episodes_for(configs[0])
        job = Job(
            "referee:score_pairs",
            quiet=False,
            pairs=[(old.path, new.path) for old, new in zip(forks[::2], forks[1::2], strict=True)],
            key=key.removeprefix("eval_"),
            episodes=trial.episodes,
        )
        # On a thread, so that the trial can be cancelled meanwhile.
        self._evaluation = job, (pool := ThreadPoolExecutor(1)).submit(job.result)
        pool.shutdown(wait=False)
        return None

    def cancel(self) -> None:
        if self._evaluation is not None:
            self._evaluation[0].cancel()

    def _from_metrics(
        self, forks: Sequence[Status], configs: Sequence[Config]
    ) -> list[float | None]:
        """Score the last half, when the change has had time, in whole batches of either size."""
        trial, batches = self._trial, [each.frames_per_iteration for each in configs]
        origin = forks[0].frames - (forks[0].iteration - trial.iteration) * batches[0]
        end, large = min(each.frames for each in forks), max(batches)
        # Half a frame keeps rounding from letting in the batch that ends there.
        start = origin + (end - origin) // large // 2 * large + 0.5
        tracks = (read_track(Run(x.path), trial.score.key, trial.iteration) for x in forks)
        return [
            track.score(end, 1 - start / end)
            if track and ((start < track.frames) & (track.frames <= end)).any()
            else None
            for track in tracks
        ]

    def _evaluated(self, future: Future[Any]) -> list[Pair]:
        try:
            results = future.result()
        except MarltuiError as error:
            results = [{"error": str(error)}]
        for fault in dict.fromkeys(each["error"] for each in results if "error" in each):
            self._trial.notes.append(f"Evaluating forks on the run's own game failed. {fault}")
        return _whole([each["scores"] for each in results if "scores" in each])


def _whole(pairs: Sequence[Sequence[float | None]]) -> list[Pair]:
    given = ((old, new) for old, new in pairs if old is not None and new is not None)
    return [pair for pair in given if all(map(math.isfinite, pair))]
