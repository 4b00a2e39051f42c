"""`experiment.loggers=[csv]`: a file of `iteration,value` lines for each metric."""

import re
from collections.abc import Mapping
from pathlib import Path

from marltui.runs.metrics import Series


class CsvLogger:
    def __init__(self, folder: Path, history: Mapping[str, Series]) -> None:
        """Starts from the run's history, so that a resume repeats no line."""
        self._folder = folder / "scalars"
        self._folder.mkdir(parents=True, exist_ok=True)
        for stale in self._folder.glob("*.csv"):
            stale.unlink()
        for key, points in history.items():
            if key != "iteration":
                self._path(key).write_text("".join(f"{at},{x}\n" for at, x in points.tolist()))

    def append(self, iteration: int, values: Mapping[str, float]) -> None:
        for key, value in values.items():
            with self._path(key).open("a") as file:
                file.write(f"{iteration},{float(value)}\n")

    def _path(self, key: str) -> Path:
        return self._folder / (re.sub(r"[^\w.-]", "_", key) + ".csv")
