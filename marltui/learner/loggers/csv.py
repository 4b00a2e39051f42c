"""`experiment.loggers=[csv]`: a file of `iteration,value` lines for each metric."""

import re
from pathlib import Path

from marltui.learner.loggers.base import History, Logger, Row, Subject
from marltui.runs.history.metrics import ITERATION


class CsvLogger(Logger):
    def __init__(self, subject: Subject, history: History) -> None:
        self._folder = subject.folder / "scalars"
        self._folder.mkdir(parents=True, exist_ok=True)
        for stale in self._folder.glob("*.csv"):
            stale.unlink()
        for key, points in history.items():
            if key != ITERATION:
                self._path(key).write_text("".join(f"{at},{x}\n" for at, x in points.tolist()))

    def append(self, row: Row) -> None:
        for key, value in row.values.items():
            with self._path(key).open("a") as file:
                file.write(f"{row.iteration},{float(value)}\n")

    def _path(self, key: str) -> Path:
        return self._folder / (re.sub(r"[^\w.-]", "_", key) + ".csv")
