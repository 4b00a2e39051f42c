"""Every logger that a run's config asks for."""

import os
import pkgutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Lock

from marltui.config.schema import Config
from marltui.learner.loggers.base import History, Logger, Row, Subject
from marltui.learner.loggers.follower import Follower, Position
from marltui.runs.run import Run

CLOSING_SECONDS = 45
# By name, so that only those that are used get imported, and on their own threads.
_CLASSES = {
    "csv": "csv:CsvLogger",
    "tensorboard": "tensorboard:TensorboardLogger",
    "wandb": "wandb:WandbLogger",
    "mlflow": "mlflow:MlflowLogger",
    "marl-eval": "marl_eval:MarlEvalLogger",
}
# Two threads that import the same packages at once can be handed half of a module.
_IMPORTING = Lock()
# Asking for a logger isn't asking to report to its makers.
_QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


class Outputs:
    def __init__(self, run: Run, config: Config, say: Callable[[str], None]) -> None:
        experiment = config.experiment
        elsewhere = experiment.save_folder and Path(experiment.save_folder).expanduser() / run.id
        folder = run.manifest().working_directory / Path(elsewhere or run.location)
        subject = Subject(run.id, config, folder.absolute())
        for name, value in _QUIET.items():
            os.environ.setdefault(name, value)
        names = dict.fromkeys([*experiment.loggers, *["marl-eval"] * experiment.create_json])
        self._followers = {
            name: Follower(partial(_open, name, subject), run.metrics_path) for name in names
        }
        self._say = say
        self._said: set[str] = set()

    def move_to(self, position: Position, row: Row | None = None) -> None:
        for follower in self._followers.values():
            follower.move_to(position, row)
        self._report_failures()

    def close(self, while_waiting: Callable[[], None] = lambda: None) -> None:
        deadline = time.monotonic() + CLOSING_SECONDS
        for follower in self._followers.values():
            follower.end()
        for name, follower in self._followers.items():
            while not follower.has_ended(within_seconds=0.1) and time.monotonic() < deadline:
                while_waiting()
            if not follower.has_ended(0) and follower.failure is None:
                self._say(
                    f"The {name} logger was given up on, after {CLOSING_SECONDS} s of waiting."
                )
        self._report_failures()
        self._followers = {}

    def _report_failures(self) -> None:
        """From the learner's own thread, which alone writes events."""
        for name, follower in self._followers.items():
            if follower.failure is not None and name not in self._said:
                self._said.add(name)
                self._say(
                    f"The {name} logger failed. Training goes on, and the logger catches up if "
                    f"the fault passes. {follower.failure}"
                )


def _open(name: str, subject: Subject, history: History) -> Logger:
    with _IMPORTING:
        kind: type[Logger] = pkgutil.resolve_name(f"{__package__}.{_CLASSES[name]}")
    return kind(subject, history)
