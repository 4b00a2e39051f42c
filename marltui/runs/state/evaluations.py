"""Evaluations that a run keeps: its final one, and those that were stored under a name."""

import re
from pathlib import Path

from marltui.errors import UsageError
from marltui.runs.storage.files import Record, read_record, write_record

FINAL, TRAINING = "final", "training"
"""What `compare --eval` calls the final evaluation, and the history."""
FINAL_EPISODES = 200


class Final(Record):
    checkpoint: str
    iteration: int
    frames: int
    episodes: int
    metrics: dict[str, float]
    std: dict[str, float]

    def value_of(self, key: str) -> float | None:
        """The value of a metric, by the key that the history has for it."""
        return self.metrics.get(key.removeprefix("eval_"))


class StoredEvaluation(Final):
    seed: int
    settings: dict[str, object] = {}
    """The settings in which the evaluation differed from the run, by dotted key."""


class EvaluationStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.json"))

    def read(self, name: str) -> StoredEvaluation | None:
        if name not in self.names():
            return None
        return read_record(self._folder / f"{name}.json", StoredEvaluation)

    def write(self, name: str, evaluation: StoredEvaluation) -> None:
        if not self._folder.exists():
            self._folder.mkdir(exist_ok=True)
            self._folder.chmod(self._folder.parent.stat().st_mode)
        write_record(self._folder / f"{name}.json", evaluation)


def check_evaluation_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.=-]{0,63}", name, re.ASCII) or name in (FINAL, TRAINING):
        raise UsageError(
            f"{name!r} can't name an evaluation. Use up to 64 letters, digits, dots, _, = and -, "
            f"starting with a letter or digit, and neither `{FINAL}` nor `{TRAINING}`."
        )
