"""What a trainer reports, written into the run folder by the writers that our own learner uses."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from marltui.hardware.host import family_memory, family_of
from marltui.learner.runtime.history import HistoryWriter
from marltui.learner.runtime.monitor import Monitor
from marltui.learner.runtime.reporter import Reporter
from marltui.runs.history.metrics import ITERATION, MetricReader
from marltui.runs.run import Run
from marltui.runs.state.changes import Change, Steering
from marltui.runs.state.checkpoints import STEERING, Reason, SavedCheckpoint
from marltui.runs.state.records import External, GroupProgress
from marltui.runs.storage.files import write_record

MOST_KEYS, LONGEST_KEY = 2000, 200
TRAINERS_FOLDER = "trainer"
"""The trainer's folder in a checkpoint, so that none of its files can replace one of marltui's."""
_BY_GROUP = ("return", "eval_return", "loss", "grad_norm")


class Journal:
    def __init__(self, run: Run, reporter: Reporter, origin: SavedCheckpoint | None) -> None:
        self._run, self._reporter, self.config = run, reporter, run.config()
        self.external, self._saved = External(), origin
        self.changes: list[Change] = list(reporter.progress.changes)
        self.iteration, self.frames = (origin.iteration, origin.frames) if origin else (0, 0)
        self.total_iterations = reporter.progress.total_iterations
        self._history = HistoryWriter(run, reporter)
        if origin is not None:
            self._history.go_back(origin.id, origin.metrics_segment)
        self._history.branch(self.iteration)
        history = MetricReader(run.metrics_path).read()
        self._keys = dict.fromkeys(history)
        self._seconds = float(history["time"]["value"][-1]) if "time" in history else 0.0
        self._monitor = Monitor(run, reporter)
        self._monitor.start_from(history)
        self._saved_at = time.monotonic()
        self._pace: tuple[float, float] | None = None
        """The last iteration's seconds and frames a second."""

    @property
    def checkpoint_is_due(self) -> bool:
        seconds = self.config["experiment"]["checkpoint_seconds"]
        return bool(0 < seconds <= time.monotonic() - self._saved_at)

    def describe(self, about: Mapping[str, Any]) -> None:
        """A label that was typed on the command line holds over the trainer's own."""
        manifest, named = self._run.manifest(), {}
        if about["algorithm"]:
            named["algorithm"] = str(about["algorithm"])[:80]
        if about["task"] and self.config["task"] == self.config["algorithm"]:
            named["task"] = str(about["task"])[:80]
        self.config |= {section: {"name": name} for section, name in named.items()}
        self.config |= {} if about["seed"] is None else {"seed": about["seed"]}
        if isinstance(about["iterations"], int):
            self.total_iterations = about["iterations"]
        self._reporter.write(partial(self._run.write_manifest, manifest.model_copy(update=named)))
        self._reporter.write(partial(self._run.write_launch_config, self.config))
        self._reporter.write(partial(self._run.write_config, self.config))

    def record(self, given: Mapping[str, float], frames: int | None, seconds: float) -> None:
        self.iteration += 1
        earlier, self.frames = self.frames, self.iteration if frames is None else frames
        self._seconds += seconds
        self._pace = seconds, (self.frames - earlier) / max(seconds, 1e-6)
        row = {key: value for key, value in given.items() if self._admits(key)}
        row |= {"frames": self.frames, "time": self._seconds, "fps": self._pace[1]}
        row |= {"memory/rss": self.external.host_memory} if self.external.host_memory else {}
        self._history.append(self.iteration, row)
        self._monitor.add(self.iteration, row)

    def checkpoint(
        self, save: Callable[[Path], None], reason: Reason, command: str | None, prunes: bool
    ) -> str:
        def write(folder: Path) -> None:
            (folder / TRAINERS_FOLDER).mkdir()
            save(folder.resolve() / TRAINERS_FOLDER)
            write_record(folder / STEERING, Steering(config=self.config, changes=self.changes))

        self._reporter.check_ownership()
        (metrics := self._history.writer or self._history.branch(self.iteration)).sync()
        experiment, store = self.config["experiment"], self._run.checkpoints
        self._saved_at = time.monotonic()
        saved = store.add(
            write,
            iteration=self.iteration,
            frames=self.frames,
            reason=reason,
            command_id=command,
            metrics_segment=metrics.segment,
            returns=self._monitor.returns(self._groups()),
            score=self._monitor.checkpoint_score(experiment["score"], experiment["score_mode"]),
        )
        self._saved, self._history.checkpoint = store.find(saved), saved
        store.prune(experiment["keep_checkpoints_num"] if prunes else None)
        self.publish()
        return saved

    def settle(self, saved_at_exit: str | None, is_sound: bool) -> None:
        """A command that exits with a fault may have been in the middle of an iteration."""
        store = self._run.checkpoints
        if saved_at_exit and not is_sound:
            store.delete(store.folder / saved_at_exit)
            self._saved = store.newest()
            self._history.checkpoint = self._saved.id if self._saved else None

    def measure(self, pid: int) -> None:
        self.external.pids, self.external.host_memory = family_of(pid), family_memory(pid)

    def publish(self, **more: Any) -> None:
        monitor, experiment, groups = self._monitor, self.config["experiment"], self._groups()
        monitor.examine(self.config | {"settings": self.external.settings}, groups)
        score = monitor.score(experiment["score"], experiment["score_mode"])
        left = max((self.total_iterations or 0) - self.iteration, 0)
        self._reporter.publish(
            iteration=self.iteration,
            total_iterations=self.total_iterations,
            saved_iteration=self._saved.iteration if self._saved else 0,
            checkpoint=self._saved.id if self._saved else None,
            frames=self.frames,
            fps=self._pace and self._pace[1],
            seconds_left=left * self._pace[0] if self._pace and left else None,
            groups={name: self._progress_of(name, agents) for name, agents in groups.items()},
            score=score,
            score_trend=monitor.trend(score.key) if score else [],
            changes=list(self.changes),
            findings=monitor.findings,
            external=self.external,
            **more,
        )

    def _admits(self, key: str) -> bool:
        if key not in self._keys and len(self._keys) <= MOST_KEYS and len(key) <= LONGEST_KEY:
            self._keys[key] = None
            if len(self._keys) > MOST_KEYS:
                self._reporter.event("notice", f"Metrics past {MOST_KEYS} keys are left out.")
        return key in self._keys and key != ITERATION

    def _groups(self) -> dict[str, list[str]]:
        """Finds the groups in keys like `loss/GROUP/NAME` and `return/GROUP/AGENT`."""
        groups: dict[str, list[str]] = {}
        for family, *parts in (key.split("/", 2) for key in self._keys):
            if family in _BY_GROUP and parts:
                groups.setdefault(parts[0], []).extend(parts[1:] if family == "return" else ())
        return {name: agents or [name] for name, agents in groups.items()}

    def _progress_of(self, name: str, agents: list[str]) -> GroupProgress:
        return GroupProgress(
            agents=agents,
            share_policy_params=True,
            policy_parameters=0,
            switchable=False,
            last_return=self._monitor.latest(f"return/{name}"),
            return_trend=self._monitor.trend(f"return/{name}"),
        )
