"""One logger on a thread of its own, so that neither its faults nor its waits reach training."""

import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import NamedTuple

from marltui.errors import one_line
from marltui.learner.loggers.base import History, Logger, Row
from marltui.runs.history.metrics import MetricReader

# A logger that falls further behind catches up from the disk.
BACKLOG = 1000
FIRST_RETRY_SECONDS = 60.0


class Position(NamedTuple):
    """A row of the history, which is on the disk up to there."""

    segment: int
    iteration: int


class Follower:
    def __init__(self, open_logger: Callable[[History], Logger], metrics_path: Path) -> None:
        self.failure: str | None = None
        """The message of the logger's first failure."""
        self._open_logger, self._metrics_path = open_logger, metrics_path
        self._logger: Logger | None = None
        self._position: Position | None = None
        self._retry_at, self._patience = 0.0, FIRST_RETRY_SECONDS
        self._backlog: deque[tuple[Position, Row | None]] = deque(maxlen=BACKLOG)
        self._news, self._ending = Event(), False
        self._thread = Thread(target=self._work, name="logger", daemon=True)
        self._thread.start()

    def move_to(self, position: Position, row: Row | None = None) -> None:
        """Pass the `row` at that position too, if it follows the last one."""
        self._backlog.append((position, row))
        self._news.set()

    def end(self) -> None:
        self._ending = True
        self._news.set()

    def has_ended(self, within_seconds: float) -> bool:
        self._thread.join(within_seconds)
        return not self._thread.is_alive()

    def _work(self) -> None:
        ending = False
        while not ending:
            self._news.wait()
            self._news.clear()
            ending = self._ending
            while self._backlog:
                self._guarded(self._follow, *self._backlog.popleft())
        self._guarded(self._finish)

    def _follow(self, position: Position, row: Row | None) -> None:
        before = position._replace(iteration=position.iteration - 1) if row else position
        earlier, self._position = self._position, position
        if earlier != before:
            self._close()
        if self._logger is None and time.monotonic() >= self._retry_at:
            self._open(before)
        if self._logger is not None and row:
            self._logger.append(row)

    def _finish(self) -> None:
        if self._logger is None and self._position is not None:  # the fault may have passed
            self._open(self._position)
        self._close()

    def _open(self, position: Position) -> None:
        reader = MetricReader(self._metrics_path, tip=position.segment)
        self._logger = self._open_logger(reader.read(last=position.iteration))

    def _close(self) -> None:
        logger, self._logger = self._logger, None
        if logger is not None:
            logger.close()

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            self.failure = self.failure or one_line(error)
            self._retry_at, self._patience = time.monotonic() + self._patience, 2 * self._patience
            logger, self._logger = self._logger, None
            with suppress(Exception):
                if logger is not None:
                    logger.abandon()
