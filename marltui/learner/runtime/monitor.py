"""The round after each iteration: scores, trends, and the findings that arise or clear.

It needs no torch, and serves a trainer of the user's own too.
"""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from marltui.config.sections.experiment import ScoreMode
from marltui.errors import suggest
from marltui.health.doctor import diagnose
from marltui.health.history import History
from marltui.learner.runtime.reporter import Reporter
from marltui.runs.history.metrics import MetricReader, Series
from marltui.runs.history.stretches import EPISODES, weights_of
from marltui.runs.history.trend import Trend
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import Score, merit
from marltui.runs.state.findings import Finding

RANKED_BY_LAST = 3


class Monitor:
    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self.findings = reporter.progress.findings
        self._missed_score: str | None = None
        self.start_from({})

    def start_from(self, series: Mapping[str, Series]) -> None:
        self._history = History(series)
        self._trends: dict[str, Trend] = {}

    def add(self, iteration: int, row: Mapping[str, float]) -> None:
        self._history.add(iteration, row)
        for key, trend in self._trends.items():
            if key in row:
                trend.add(row[key], self._history.tracks[key].weights[-1])

    def latest(self, key: str) -> float | None:
        return track.latest if (track := self._history.tracks.get(key)) else None

    def trend(self, key: str) -> list[float]:
        """Read from the disk once, since the score can become any key while the run trains."""
        if key not in self._trends:
            self._trends[key] = Trend()
            if key in self._history.tracks:
                series = MetricReader(self._run.metrics_path, {key, EPISODES}.__contains__).read()
                if (points := series.get(key)) is not None:
                    weights = weights_of(key, points, series.get(EPISODES))
                    self._trends[key] = Trend(points["value"], weights)
        return self._trends[key].means

    def returns(self, groups: Iterable[str], after: int = 0) -> dict[str, float]:
        """Each group's last few, averaged, to rank checkpoints by.

        `after` is the iteration at which the task last changed. Earlier values don't count.
        """
        means = {name: self._recent_mean(f"return/{name}", after) for name in groups}
        return {name: mean for name, mean in means.items() if mean is not None}

    def score(self, key: str | None, mode: ScoreMode) -> Score | None:
        """With its latest value."""
        return None if key is None else Score(key=key, mode=mode, value=self.latest(key))

    def checkpoint_score(self, key: str | None, mode: ScoreMode, after: int = 0) -> Score | None:
        """An evaluation counts only for the weights that it played."""
        if (score := self.score(key, mode)) is None or score.value is None:
            return score
        track = self._history.tracks[score.key]
        if not score.key.startswith("eval_"):
            score.value = self._recent_mean(score.key, after)
        elif not after < track.last_seen == self._history.iteration:
            score.value = None
        return score

    def evaluated_best_yet(self, key: str | None, mode: ScoreMode, task: str) -> bool:
        if (score := self.checkpoint_score(key, mode)) is None or not score.key.startswith("eval_"):
            return False
        saved = (x for x in self._run.checkpoints.saved() if x.task == task and not x.abandoned)
        kept = (x.score for x in saved if x.score)
        rivals = (merit(each.value, mode) for each in kept if each.key == score.key)
        return score.value is not None and all(merit(score.value, mode) > x for x in rivals)

    def examine(self, config: Mapping[str, Any], groups: Mapping[str, Sequence[str]]) -> None:
        before, iteration = _alarms(self.findings), self._history.iteration
        try:
            self.findings = diagnose(self._run, config, self._history, groups)
        except Exception:  # a rule's own fault is no reason to end the training
            traceback.print_exc()
        now = _alarms(self.findings)
        for identity, finding in (before | now).items():
            if identity not in before:
                message, details = f"{finding.rule}, {finding}", finding.model_dump(mode="json")
                self._reporter.event("finding", message, details, iteration=iteration)
            elif identity not in now:
                message = f"{finding.rule}, {finding.place}"
                self._reporter.event("cleared", message, iteration=iteration)
        self._report_missing_score(config["experiment"]["score"], iteration)

    def _recent_mean(self, key: str, after: int) -> float | None:
        if (track := self._history.tracks.get(key)) is None:
            return None
        count = min(sum(at > after for at, _ in track.points), RANKED_BY_LAST)
        return track.mean(count) if count else None

    def _report_missing_score(self, key: str | None, iteration: int) -> None:
        """Once an episode has ended, or been evaluated, all of the env's keys should be there."""
        known = self._history.tracks
        if key is None or key in known or key == self._missed_score:
            return
        if ("eval_team_return" if key.startswith("eval_") else "team_return") in known:
            self._missed_score = key
            message = f"experiment.score={key} hasn't been measured so far. {suggest(key, known)}"
            self._reporter.event("notice", message, iteration=iteration)


def _alarms(findings: list[Finding]) -> dict[object, Finding]:
    return {each.identity: each for each in findings if each.severity != "info"}
