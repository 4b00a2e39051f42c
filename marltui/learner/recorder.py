"""Writes a trainer's history, progress and checkpoints into the run folder."""

from collections import deque
from pathlib import Path
from statistics import fmean

from marltui.learner.csv_logger import CsvLogger
from marltui.learner.reporter import Reporter
from marltui.learner.serialization import load_state, save_state
from marltui.learner.trainer import Trainer
from marltui.runs.checkpoints import Reason, SavedCheckpoint
from marltui.runs.metrics import MetricReader, MetricWriter
from marltui.runs.records import GroupProgress
from marltui.runs.run import Run


class Recorder:
    def __init__(
        self, run: Run, reporter: Reporter, trainer: Trainer, origin: SavedCheckpoint | None
    ) -> None:
        """Puts the trainer and the history back to `origin`, if there is one."""
        self._run = run
        self._reporter = reporter
        self._trainer = trainer
        self._recent_fps: deque[float] = deque(maxlen=20)
        self._saved_iteration = origin.iteration if origin else 0
        self.restarted: list[str] = []
        """What the checkpoint didn't hold."""
        if origin is None:
            self._metrics = MetricWriter(run.metrics_path)
        else:
            trainer.load_state_dict(state := load_state(origin.path))
            if state["collector"] is None:
                self.restarted.append("episodes start")
            if any(group.get("replay", True) is None for group in state["groups"].values()):
                self.restarted.append("replay starts")
            self._metrics = MetricWriter(run.metrics_path, origin.metrics_segment, origin.iteration)

        self._csv = None
        if "csv" in trainer.experiment.loggers:
            elsewhere = trainer.experiment.save_folder
            folder = (
                Path(run.manifest().working_directory, elsewhere, run.id) if elsewhere else run.path
            )
            self._csv = CsvLogger(folder, MetricReader(run.metrics_path).read())

    def record(self, metrics: dict[str, float]) -> None:
        self._metrics.append(self._trainer.iteration, metrics)
        if self._csv is not None:
            self._csv.append(self._trainer.iteration, metrics)
        self._recent_fps.append(metrics["fps"])
        self.publish()

    def publish(self) -> None:
        trainer = self._trainer
        fps = fmean(self._recent_fps) if self._recent_fps else None
        frames_left = trainer.iterations_left * trainer.frames_per_iteration
        self._reporter.publish(
            iteration=trainer.iteration,
            total_iterations=trainer.iteration + trainer.iterations_left,
            saved_iteration=self._saved_iteration,
            frames=trainer.frames,
            fps=fps,
            seconds_left=frames_left / fps if fps else None,
            groups={
                name: GroupProgress(
                    agents=list(group.spec.agents),
                    share_policy_params=group.sharing,
                    policy_parameters=group.policy.n_parameters,
                    last_return=trainer.last_returns.get(name),
                )
                for name, group in trainer.groups.items()
            },
        )

    def checkpoint(self, reason: Reason) -> str:
        self._metrics.sync()
        checkpoint_id = self._run.checkpoints.add(
            lambda folder: save_state(self._trainer.state_dict(), folder),
            iteration=self._trainer.iteration,
            frames=self._trainer.frames,
            reason=reason,
            metrics_segment=self._metrics.segment,
        )
        self._saved_iteration = self._trainer.iteration
        self.publish()
        if (keep := self._trainer.experiment.keep_checkpoints_num) is not None:
            self._run.checkpoints.prune(keep)
        return checkpoint_id
