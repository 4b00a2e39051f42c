"""Writes a trainer's history, progress and checkpoints into the run folder, and reads them back."""

from collections import deque
from functools import partial
from statistics import fmean
from typing import Any

from marltui.config.experiment import ScoreMode
from marltui.config.validation import validate
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.loggers.base import Row
from marltui.learner.loggers.follower import Position
from marltui.learner.loggers.outputs import Outputs
from marltui.learner.runtime.checkpointer import Checkpointer
from marltui.learner.runtime.history import HistoryWriter
from marltui.learner.runtime.mishaps import Mishaps
from marltui.learner.runtime.monitor import Monitor
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.trainer import Trainer
from marltui.runs.audit import Simulator
from marltui.runs.changes import Change, Steering
from marltui.runs.checkpoints import Reason, SavedCheckpoint
from marltui.runs.code import CodeCopy
from marltui.runs.findings import Finding
from marltui.runs.metrics import MetricReader, MetricWriter
from marltui.runs.records import GroupProgress
from marltui.runs.run import Run


class Recorder:
    def __init__(self, run: Run, reporter: Reporter, trainer: Trainer) -> None:
        self.run, self._reporter, self._trainer = run, reporter, trainer
        self.changes: list[Change] = []
        self.skipped: list[int] = []
        self.code: CodeCopy | None = None
        """What this learner runs."""
        self.afresh = ""
        """Words for what the checkpoint that was restored didn't hold."""
        self.overfull: list[str] = []
        """A warning for each device on which the run, as it now is, won't fit."""
        self.checkpointer = Checkpointer(run.checkpoints, trainer)
        self._history = HistoryWriter(run, reporter)
        self.outputs = Outputs(run, trainer.config, partial(reporter.event, "notice"))
        self._monitor, self._mishaps = Monitor(run, reporter), Mishaps(trainer, run.path)
        self._saved_iteration = 0
        self._recent_fps: deque[float] = deque(maxlen=20)

    def restore(self, origin: SavedCheckpoint) -> None:
        steering = origin.steering()
        saved = validate(steering.config)
        same_episodes = saved.episode_settings == self._trainer.config.episode_settings
        # A simulator's saved state would bring back what the old code had put in its attributes.
        copies = self.run.code.after(steering.changes), self.code
        same_episodes &= len({tuple(copy.env_checksums) for copy in copies if copy}) < 2
        self.afresh = self.checkpointer.load(origin, same_episodes)
        self._history.go_back(origin.id, origin.metrics_segment)
        self._saved_iteration = origin.iteration
        self.changes, self.skipped = list(steering.changes), list(steering.skipped)

    def branch(self) -> MetricWriter:
        """Cut the history at the checkpoint that was restored, and go on from there."""
        writer = self._history.branch(self._trainer.iteration)
        self.outputs.move_to(Position(writer.segment, self._trainer.iteration))
        self._monitor.start_from(MetricReader(self.run.metrics_path).read())
        self._examine()
        return writer

    def record(self, metrics: dict[str, float]) -> None:
        iteration = self._trainer.iteration
        if self._history.writer is None:
            self.branch()
        position = Position(self._history.append(iteration, metrics), iteration)
        self.outputs.move_to(position, Row(iteration, metrics, self._trainer.evaluated))
        self._reporter.write(self.checkpointer.keep_up)
        self._recent_fps.append(metrics["fps"])
        self._take_in(iteration, metrics)
        self.publish()

    def record_giving_up(self) -> None:
        row = self._trainer.incidents.end_iteration()
        self._take_in(self._trainer.iteration + 1, row)
        self.publish(unfinished_row=row)

    def publish_steering(self) -> None:
        trainer = self._trainer
        self._reporter.write(partial(self.run.write_config, trainer.config.plain()))
        memory, self.overfull = trainer.forecaster.consult(trainer.config_with_sharing({}))
        self.publish(memory=memory)

    def publish(self, **more: Any) -> None:
        trainer = self._trainer
        fps = fmean(self._recent_fps) if self._recent_fps else None
        frames_left = trainer.iterations_left * trainer.config.frames_per_iteration
        self._reporter.publish(
            iteration=trainer.iteration,
            total_iterations=trainer.iteration + trainer.iterations_left,
            saved_iteration=self._saved_iteration,
            checkpoint=self._history.checkpoint,
            frames=trainer.frames,
            fps=fps,
            seconds_left=frames_left / fps if fps else None,
            groups={name: self._progress_of(group) for name, group in trainer.algorithms.items()},
            score=(score := self._monitor.score(*self._scoring)),
            score_trend=self._monitor.trend(score.key) if score else [],
            changes=list(self.changes),
            findings=self._monitor.findings,
            simulator=self._simulator(),
            **more,
        )

    @property
    def advice(self) -> list[Finding]:
        return [each for each in self._monitor.findings if each.sharing is not None]

    def steering(self) -> Steering:
        env = self._trainer.collector.env
        return Steering(
            config=self._trainer.config.plain(),
            changes=self.changes,
            skipped=self.skipped,
            agents=env.agents,
            action_copies=env.settings.lineage.action_copies,
        )

    def checkpoint(
        self, reason: Reason, command_id: str | None = None, *, patient: bool = True
    ) -> str:
        """Unless it is `patient`, it fails on a full disk rather than wait for room."""
        trainer, metrics = self._trainer, self._history.writer or self.branch()
        steering = self.steering()
        about = {
            "reason": reason,
            "command_id": command_id,
            "returns": self._monitor.returns(trainer.lineup.learners),
            "score": self._monitor.checkpoint_score(*self._scoring),
        }

        def save() -> str:
            metrics.sync()
            return self.checkpointer.save(steering, metrics_segment=metrics.segment, **about)

        self._reporter.check_ownership()
        saved = self._reporter.write(save) if patient else save()
        self._history.checkpoint, self._saved_iteration = saved, trainer.iteration
        self.publish()
        # Not before a change, which may be a rollback to the very one that would go.
        if reason != "change":
            self.run.checkpoints.prune(trainer.experiment.keep_checkpoints_num, spares=self._spares)
            self.prune_undos()
        return saved

    def prune_undos(self) -> None:
        if (undos := self._trainer.experiment.keep_undo_num) is not None:
            self.run.checkpoints.prune(None, undos, self._spares)

    def checkpoint_if_due(self) -> None:
        if self.checkpointer.due or self._monitor.evaluated_best_yet(*self._scoring):
            saved = self.checkpoint("interval" if self.checkpointer.due else "best")
            self._reporter.event("checkpoint", f"saved {saved}")

    @property
    def _scoring(self) -> tuple[str | None, ScoreMode]:
        return self._trainer.experiment.score, self._trainer.experiment.score_mode

    def _simulator(self) -> Simulator:
        """After a difference it keeps its count, though those steps were abandoned."""
        simulator, progress = self._trainer.simulator, self._reporter.progress
        if progress.audit is not None and progress.audit.difference is not None:
            simulator.audited_steps = max(simulator.audited_steps, progress.simulator.audited_steps)
        return simulator

    def _spares(self, checkpoint: str) -> bool:
        return (audit := self._reporter.progress.audit) is not None and audit.spares(checkpoint)

    def _take_in(self, iteration: int, row: dict[str, float]) -> None:
        for notice in self._mishaps.news():
            self._reporter.event("notice", notice, iteration=iteration)
        self._monitor.add(iteration, row)
        self._examine()

    def _examine(self) -> None:
        trainer = self._trainer
        groups = {name: trainer.algorithms[name].spec.agents for name in trainer.lineup.learners}
        self._monitor.examine(trainer.config.plain(), groups)

    def _progress_of(self, group: Algorithm) -> GroupProgress:
        snd, matrix = self._trainer.diversity(group.spec.name)
        return GroupProgress(
            agents=list(group.spec.agents),
            share_policy_params=group.sharing,
            policy_parameters=group.policy.n_parameters,
            policy_bytes=group.policy.n_bytes,
            last_return=self._trainer.last_returns.get(group.spec.name),
            return_trend=self._monitor.trend(f"return/{group.spec.name}"),
            frozen=group.frozen,
            plays=self._trainer.config.plays.get(group.spec.name),
            auto=self._trainer.sharing_settings[group.spec.name] == "auto",
            switchable=not group.policy.unswitchable,
            snd=snd,
            distances=matrix.double().round(decimals=4).tolist()
            if snd and matrix is not None
            else None,
        )
