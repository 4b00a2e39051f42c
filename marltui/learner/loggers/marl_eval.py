"""`experiment.create_json`: each evaluation's returns by episode, in marl-eval's format."""

import math
from statistics import fmean

from marltui.learner.loggers.base import History, Logger, Row, Subject
from marltui.reports import marl_eval
from marltui.runs.history.metrics import rows_of


class MarlEvalLogger(Logger):
    def __init__(self, subject: Subject, history: History) -> None:
        """The history has only means, which stand in where the file hasn't got the episodes."""
        subject.folder.mkdir(parents=True, exist_ok=True)
        self._config, self._path = subject.config, subject.folder / marl_eval.FILE
        self._evaluations: dict[int, marl_eval.Returns] = {}
        written = marl_eval.read(self._path)
        keys = [key for key in history if key.startswith("eval_return/") and key.count("/") == 1]
        for row in rows_of({k: history[k] for k in ("iteration", "frames", *keys) if k in history}):
            if means := {key.partition("/")[2]: [row[key]] for key in keys if key in row}:
                episodes = written.get(frames := int(row["frames"]), {})
                self._evaluations[frames] = episodes if _agree(episodes, means) else means
        self._write()

    def append(self, row: Row) -> None:
        if row.episodes:
            self._evaluations[int(row.values["frames"])] = row.episodes
            self._write()

    def _write(self) -> None:
        if self._evaluations:
            marl_eval.write(self._path, self._config, self._evaluations)
        else:  # marl-eval can't read a run with no steps
            self._path.unlink(missing_ok=True)


def _agree(one: marl_eval.Returns, other: marl_eval.Returns) -> bool:
    return one.keys() == other.keys() and all(
        math.isclose(fmean(one[group]), fmean(other[group]), abs_tol=1e-12) for group in one
    )
