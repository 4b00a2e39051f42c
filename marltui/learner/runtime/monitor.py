"""The round after each iteration: mishaps go into the log, as do findings that arise or clear."""

import traceback
from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean

from marltui.errors import suggest
from marltui.health.doctor import diagnose
from marltui.health.history import History
from marltui.learner.checkpoints.serialization import save_state
from marltui.learner.optim.non_finite import as_state
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.trainer import Trainer
from marltui.runs.checkpoints import Score
from marltui.runs.findings import Finding
from marltui.runs.metrics import MetricReader, Series
from marltui.runs.run import Run

MOST_TREND_POINTS = 24
RANKED_BY_LAST = 3


class Monitor:
    def __init__(self, run: Run, reporter: Reporter, trainer: Trainer) -> None:
        self._run, self._reporter, self._trainer = run, reporter, trainer
        self.findings = reporter.progress.findings
        self._pieces: dict[str, int] = {}
        self._missed_score: str | None = None
        self.start_from({})

    def start_from(self, series: Mapping[str, Series]) -> None:
        self._history = History(series)
        self._trends: dict[str, Trend] = {}

    def add(self, iteration: int, row: Mapping[str, float]) -> None:
        self._report_incidents(iteration)
        self._report_pieces(iteration)
        while self._trainer.notices:
            self._reporter.event("notice", self._trainer.notices.pop(0), iteration=iteration)
        self._history.add(iteration, row)
        for key, trend in self._trends.items():
            if key in row:
                trend.add(row[key])
        self._report_missing_score(iteration)

    def trend(self, key: str) -> list[float]:
        """Read from the disk once, since the score can become any key while the run trains."""
        if key not in self._trends:
            self._trends[key] = Trend()
            if key in self._history.tracks:
                series = MetricReader(self._run.metrics_path, key.__eq__).read().get(key)
                for value in [] if series is None else series["value"].tolist():
                    self._trends[key].add(value)
        return self._trends[key].means

    @property
    def returns(self) -> dict[str, float]:
        """Each group's last few, averaged, to rank checkpoints by."""
        tracks = {x: self._history.tracks.get(f"return/{x}") for x in self._trainer.algorithms}
        return {name: fmean(track.last(RANKED_BY_LAST)) for name, track in tracks.items() if track}

    @property
    def score(self) -> Score | None:
        """With its latest value."""
        if (key := self._trainer.experiment.score) is None:
            return None
        track = self._history.tracks.get(key)
        return Score(
            key=key, mode=self._trainer.experiment.score_mode, value=track.latest if track else None
        )

    @property
    def checkpoint_score(self) -> Score | None:
        """An evaluation counts only for the weights that it played."""
        if (score := self.score) is None or (track := self._history.tracks.get(score.key)) is None:
            return score
        if not score.key.startswith("eval_"):
            score.value = sum(last := track.last(RANKED_BY_LAST)) / len(last)
        elif track.last_seen != self._trainer.iteration:
            score.value = None
        return score

    @property
    def evaluated_best_yet(self) -> bool:
        if (score := self.checkpoint_score) is None or not score.key.startswith("eval_"):
            return False
        kept = (x.score for x in self._run.checkpoints.saved() if x.score)
        rivals = (x.model_copy(update={"mode": score.mode}) for x in kept if x.key == score.key)
        return score.value is not None and all(score.merit > x.merit for x in rivals)

    def examine(self) -> None:
        trainer = self._trainer
        groups = {name: trainer.algorithms[name].spec.agents for name in trainer.lineup.learners}
        before = _alarms(self.findings)
        try:
            self.findings = diagnose(self._run, trainer.config.plain(), self._history, groups)
        except Exception:  # a rule's own fault is no reason to end the training
            traceback.print_exc()
        now = _alarms(self.findings)
        for identity, finding in (before | now).items():
            if identity not in before:
                message, details = f"{finding.rule}, {finding}", finding.model_dump(mode="json")
                self._reporter.event("finding", message, details, iteration=trainer.iteration)
            elif identity not in now:
                message = f"{finding.rule}, {finding.place}"
                self._reporter.event("cleared", message, iteration=trainer.iteration)

    def _report_missing_score(self, iteration: int) -> None:
        """Once an episode has ended, or been evaluated, all of the env's keys should be there."""
        key, known = self._trainer.experiment.score, self._history.tracks
        if key is None or key in known or key == self._missed_score:
            return
        if ("eval_team_return" if key.startswith("eval_") else "team_return") in known:
            self._missed_score = key
            message = f"experiment.score={key} hasn't been measured so far. {suggest(key, known)}"
            self._reporter.event("notice", message, iteration=iteration)

    def _report_incidents(self, iteration: int) -> None:
        incidents = self._trainer.incidents.latest
        for error, outcome in incidents:
            self._reporter.event("notice", f"{error} {outcome}", iteration=iteration)
        for error, _ in incidents[-1:]:
            with suppress(OSError):  # evidence isn't worth waiting on a full disk for
                (folder := self._run.path / "non-finite").mkdir(exist_ok=True)
                save_state({"cause": str(error), "batch": as_state(error.batch)}, folder)

    def _report_pieces(self, iteration: int) -> None:
        for name, group in self._trainer.algorithms.items():
            if (pieces := group.updater.pieces) > self._pieces.get(name, 1):
                self._pieces[name] = pieces
                effect = "adds them up to the same gradients"
                if any(module.buffers for module in group.modules.values()):
                    effect = "adds up their gradients. Its batch statistics are now a piece's"
                message = (
                    f"The GPU ran out of memory. Group {name} now takes each minibatch in {pieces} "
                    f"pieces, and {effect}."
                )
                self._reporter.event("notice", message, iteration=iteration)


def _alarms(findings: list[Finding]) -> dict[object, Finding]:
    return {each.identity: each for each in findings if each.severity != "info"}


class Trend:
    """A series as the means of equal stretches, which double in length as it grows."""

    def __init__(self) -> None:
        self._sums: list[float] = []
        self._count, self._width = 0, 1

    def add(self, value: float) -> None:
        if self._count == MOST_TREND_POINTS * self._width:
            self._sums = [a + b for a, b in zip(self._sums[::2], self._sums[1::2], strict=True)]
            self._width *= 2
        if self._count % self._width == 0:
            self._sums.append(0.0)
        self._sums[-1] += value
        self._count += 1

    @property
    def means(self) -> list[float]:
        sizes = (min(self._count - n * self._width, self._width) for n in range(len(self._sums)))
        return [float(f"{total / size:.4g}") for total, size in zip(self._sums, sizes, strict=True)]
