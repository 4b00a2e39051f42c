"""Writes a trainer's history, progress and checkpoints into the run folder, and reads them back."""

from collections import deque
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from marltui.config.composing.validation import validate
from marltui.config.sections.experiment import ScoreMode
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.code.keeper import CodeKeeper
from marltui.learner.loggers.base import Row
from marltui.learner.loggers.follower import Position
from marltui.learner.loggers.outputs import Outputs
from marltui.learner.runtime.checkpointer import Checkpointer
from marltui.learner.runtime.errors import TrainingErrors
from marltui.learner.runtime.history import HistoryWriter
from marltui.learner.runtime.monitor import Monitor
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.trainer import Trainer
from marltui.runs.code.store import CodeCopy
from marltui.runs.finishes import lasting_finishes
from marltui.runs.history.metrics import MetricReader, MetricWriter
from marltui.runs.run import Run
from marltui.runs.state.audit import Simulator
from marltui.runs.state.changes import Change, Steering
from marltui.runs.state.checkpoints import Reason, SavedCheckpoint, task_of
from marltui.runs.state.findings import Finding
from marltui.runs.state.records import Ending, GroupProgress, Progress


class _Remains(NamedTuple):
    """Of an ended run, whose history may go past the checkpoint that is being changed."""

    progress: Progress
    segment: int
    monitor: Monitor
    """This monitor has the whole history."""


class Recorder:
    def __init__(self, run: Run, reporter: Reporter, trainer: Trainer) -> None:
        self.run, self._reporter, self._trainer = run, reporter, trainer
        self.changes: list[Change] = []
        self.skipped: list[int] = []
        self.code: CodeCopy | None = None
        """What this learner runs."""
        self.keeper: CodeKeeper | None = None
        self.afresh = ""
        """Words for what the checkpoint that was restored didn't hold."""
        self.overfull: list[str] = []
        """A warning for each device on which the run, as it now is, won't fit."""
        self.checkpointer = Checkpointer(run.checkpoints, trainer)
        self._history = HistoryWriter(run, reporter)
        self.outputs = Outputs(run, trainer.config, partial(reporter.event, "notice"))
        self._monitor, self._errors = Monitor(run, reporter), TrainingErrors(trainer, run.path)
        self._saved_iteration = 0
        self._remains: _Remains | None = None
        self._recent_fps: deque[float] = deque(maxlen=20)

    def restore(self, origin: SavedCheckpoint) -> None:
        steering = origin.steering()
        saved = validate(steering.config)
        same_episodes = saved.episode_settings == self._trainer.config.episode_settings
        # A simulator's saved state would bring back what the old code had put in its attributes.
        copies = self.run.code.after(steering.changes), self.code
        same_episodes &= len({tuple(copy.env_checksums) for copy in copies if copy}) < 2
        self.afresh = self.checkpointer.load(origin, same_episodes)
        if corrections := "; ".join(steering.corrections):
            self._trainer.notices.append(
                f"The run goes on with today's corrections: {corrections}."
            )
        self._history.go_back(origin.id, origin.metrics_segment)
        self._saved_iteration = origin.iteration
        self.changes, self.skipped = list(steering.changes), list(steering.skipped)

    def keep_history(self, origin: SavedCheckpoint) -> None:
        """Until `branch`, the run shows as far as it had come, and not only up to its origin."""
        reader, whole = MetricReader(self.run.metrics_path), Monitor(self.run, self._reporter)
        whole.start_from(reader.read())
        self._monitor.start_from(reader.read(last=origin.iteration))
        self._remains = _Remains(self._reporter.progress, self._history.segment_for(origin), whole)

    def ending_after_changes(self, earlier: Ending) -> Ending | None:
        """The earlier one if it still holds, since only training or a rollback moves on from it."""
        if self._remains is None:
            return None
        unsaved = self._remains.progress.iteration > self._trainer.iteration
        return earlier if unsaved or earlier.state.ended_badly else None

    def branch(self) -> MetricWriter:
        """Cut the history at the checkpoint that was restored, and go on from there."""
        self._remains = None
        if self._reporter.progress.unfinished_row:
            self._reporter.publish(unfinished_row={})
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
        evaluated = self._trainer.observers.evaluation.returns
        self.outputs.move_to(position, Row(iteration, metrics, evaluated))
        self._reporter.write(self.checkpointer.keep_up)
        self._recent_fps.append(metrics["fps"])
        self._take_in(iteration, metrics)
        self._reporter.publish_soon(**self._progress() | {"final": None})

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
        self._reporter.publish(**self._progress() | more)

    def _progress(self) -> dict[str, Any]:
        trainer = self._trainer
        fps = fmean(self._recent_fps) if self._recent_fps else None
        frames_left = trainer.iterations_left * trainer.config.frames_per_iteration
        monitor = self._remains.monitor if self._remains else self._monitor
        progress: dict[str, Any] = {
            "iteration": trainer.iteration,
            "total_iterations": trainer.iteration + trainer.iterations_left,
            "saved_iteration": self._saved_iteration,
            "checkpoint": self._history.checkpoint,
            "frames": trainer.frames,
            "fps": fps,
            "seconds_left": frames_left / fps if fps else None,
            "groups": {
                name: self._progress_of(group) for name, group in trainer.algorithms.items()
            },
            "score": (score := monitor.score(*self._scoring)),
            "score_trend": monitor.trend(score.key) if score else [],
            "changes": list(self.changes),
            "opposed": trainer.observers.opponents.opposed.exists,
            "findings": self._monitor.findings,
            "simulator": self._simulator(),
        }
        return progress | self._as_it_ended()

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
            action_copies=env.settings.carry_over.action_copies,
        )

    def checkpoint(
        self, reason: Reason, command_id: str | None = None, *, patient: bool = True
    ) -> str:
        """Unless it is `patient`, it fails on a full disk rather than wait for room."""
        trainer, remains = self._trainer, self._remains
        segment = remains.segment if remains else (self._history.writer or self.branch()).segment
        steering = self.steering()
        about = {
            "reason": reason,
            "command_id": command_id,
            "returns": self._monitor.returns(trainer.players.learners, self._task_changed_at),
            "score": self._monitor.checkpoint_score(*self._scoring, self._task_changed_at),
        }

        def save() -> str:
            if self._history.writer is not None:
                self._history.writer.sync()
            if self.keeper is not None:
                self.keeper.keep_written()
            return self.checkpointer.save(steering, metrics_segment=segment, **about)

        self._reporter.check_ownership()
        saved = self._reporter.write(save) if patient else save()
        self._history.checkpoint, self._saved_iteration = saved, trainer.iteration
        self.publish()
        # Not before a change, which may be a rollback to the very one that would go.
        if reason != "change":
            self.run.checkpoints.prune(
                trainer.experiment.keep_checkpoints_num, protects=self._protects
            )
            self.prune_undos()
        return saved

    def prune_undos(self) -> None:
        if (undos := self._trainer.experiment.keep_undo_num) is not None:
            self.run.checkpoints.prune(None, undos, self._protects)

    def checkpoint_if_due(self) -> None:
        task = task_of(self._trainer.config.model_dump(mode="json", include={"task"}))
        if self.checkpointer.due or self._monitor.evaluated_best_yet(*self._scoring, task):
            saved = self.checkpoint("interval" if self.checkpointer.due else "best")
            self._reporter.event("checkpoint", f"saved {saved}")

    @property
    def _scoring(self) -> tuple[str | None, ScoreMode]:
        return self._trainer.experiment.score, self._trainer.experiment.score_mode

    @property
    def _task_changed_at(self) -> int:
        return max((each.iteration for each in self.changes if each.sets_the_task), default=0)

    def _as_it_ended(self) -> dict[str, Any]:
        if self._remains is None:
            return {}
        ended = self._remains.progress
        # They stay as marks on the charts, and a resume leaves them to the schedule.
        scheduled = (x for x in ended.changes if x.scheduled is not None and x.undo is None)
        changes = [*self.changes, *(each for each in scheduled if each not in self.changes)]
        return {"iteration": ended.iteration, "frames": ended.frames, "changes": changes}

    def _simulator(self) -> Simulator:
        """After a difference it keeps its count, though those steps were abandoned."""
        simulator, progress = self._trainer.simulator, self._reporter.progress
        if progress.audit is not None and progress.audit.difference is not None:
            simulator.audited_steps = max(simulator.audited_steps, progress.simulator.audited_steps)
        return simulator

    def _protects(self, checkpoint: str) -> bool:
        audit = self._reporter.progress.audit
        return bool(audit and audit.protects(checkpoint)) or checkpoint in lasting_finishes(
            self.run
        )

    def _take_in(self, iteration: int, row: dict[str, float]) -> None:
        for notice in self._errors.news():
            self._reporter.event("notice", notice, iteration=iteration)
        self._monitor.add(iteration, row)
        self._examine()

    def _examine(self) -> None:
        trainer = self._trainer
        groups = {name: trainer.algorithms[name].spec.agents for name in trainer.players.learners}
        self._monitor.examine(trainer.config.plain(), groups)

    def _progress_of(self, algorithm: Algorithm) -> GroupProgress:
        snd, matrix = self._trainer.observers.diversity.of(algorithm.spec.name)
        name, remains = algorithm.spec.name, self._remains
        monitor, key = remains.monitor if remains else self._monitor, f"return/{name}"
        return GroupProgress(
            agents=list(algorithm.spec.agents),
            share_policy_params=algorithm.sharing,
            policy_parameters=algorithm.policy.n_parameters,
            policy_bytes=algorithm.policy.n_bytes,
            last_return=monitor.latest(key),
            return_trend=monitor.trend(key),
            frozen=algorithm.frozen,
            plays=self._trainer.config.plays.get(algorithm.spec.name),
            auto=self._trainer.sharing_settings[algorithm.spec.name] == "auto",
            switchable=not algorithm.policy.unswitchable,
            snd=snd,
            distances=matrix.double().round(decimals=4).tolist()
            if snd and matrix is not None
            else None,
        )
