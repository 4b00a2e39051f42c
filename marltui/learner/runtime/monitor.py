"""The round after each iteration: mishaps go into the log, as do findings that arise or clear."""

import traceback
from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean

from marltui.health.doctor import diagnose
from marltui.health.history import History
from marltui.learner.checkpoints.serialization import save_state
from marltui.learner.optim.non_finite import as_state
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.trainer import Trainer
from marltui.runs.findings import Finding
from marltui.runs.metrics import Series
from marltui.runs.run import Run

MOST_TREND_POINTS = 24


class Monitor:
    def __init__(self, run: Run, reporter: Reporter, trainer: Trainer) -> None:
        self._run, self._reporter, self._trainer = run, reporter, trainer
        self.findings = reporter.progress.findings
        self._pieces: dict[str, int] = {}
        self.start_from({})

    def start_from(self, series: Mapping[str, Series]) -> None:
        self._history = History(series)
        self.trends = {name: Trend() for name in self._trainer.algorithms}
        for name, trend in self.trends.items():
            if (returns := series.get(f"return/{name}")) is not None:
                for value in returns["value"].tolist():
                    trend.add(value)

    def add(self, iteration: int, row: Mapping[str, float]) -> None:
        self._report_incidents(iteration)
        self._report_pieces(iteration)
        while self._trainer.notices:
            self._reporter.event("notice", self._trainer.notices.pop(0), iteration=iteration)
        self._history.add(iteration, row)
        for name, trend in self.trends.items():
            if (latest := row.get(f"return/{name}")) is not None:
                trend.add(latest)

    @property
    def returns(self) -> dict[str, float]:
        """Each group's last few, averaged, to rank checkpoints by."""
        tracks = {name: self._history.tracks.get(f"return/{name}") for name in self.trends}
        return {name: fmean(track.last(3)) for name, track in tracks.items() if track}

    def examine(self) -> None:
        trainer = self._trainer
        groups = {name: group.spec.agents for name, group in trainer.algorithms.items()}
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
