"""Every logger that a run's config asks for."""

import os
import pkgutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock

from marltui.config.schema import Config
from marltui.learner.loggers.base import History, Logger, Row, Subject
from marltui.learner.loggers.follower import Follower, Position
from marltui.runs.migrations.folder import left_loggers_unmarked
from marltui.runs.run import Run

CLOSING_SECONDS = 45
OWNER = ".marltui-run"
# The classes are named, so that only those in use get imported, and on their own threads.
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
        folder = run.location
        if experiment.save_folder and (experiment.loggers or experiment.create_json):
            above = run.manifest().working_directory / Path(experiment.save_folder).expanduser()
            folder = _own_folder_in(above, run)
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
                waited = f"after {CLOSING_SECONDS} s of waiting"
                self._say(f"The {name} logger was given up on, {waited}.")
        self._report_failures()
        self._followers = {}

    def _report_failures(self) -> None:
        """Call this from the learner's own thread, which alone writes events."""
        for name, follower in self._followers.items():
            if follower.failure is not None and name not in self._said:
                self._said.add(name)
                self._say(
                    f"The {name} logger failed. Training goes on, and the logger catches up if "
                    f"the fault passes. {follower.failure}"
                )


def _own_folder_in(above: Path, run: Run) -> Path:
    """Loggers rewrite their files, so a folder that holds anything else is left alone."""
    identity = run.manifest().identity
    plain, apart = above / run.id, above / f"{run.id}+{identity}"
    with suppress(OSError):  # the loggers say what is wrong with the folder
        if apart.exists():
            return apart
        if (mark := plain / OWNER).exists():
            return plain if mark.read_text() == identity else apart
        was_unmarked = left_loggers_unmarked(run.provenance().versions)
        if any(plain.glob("*")) and not was_unmarked and plain.resolve() != run.location.resolve():
            return apart
        plain.mkdir(parents=True, exist_ok=True)
        mark.write_text(identity)
    return plain


def _open(name: str, subject: Subject, history: History) -> Logger:
    with _IMPORTING:
        kind: type[Logger] = pkgutil.resolve_name(f"{__package__}.{_CLASSES[name]}")
    return kind(subject, history)
