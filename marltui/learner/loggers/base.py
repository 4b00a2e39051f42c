"""What a logger is given, and what it does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from marltui.config.schema import Config
from marltui.reports.marl_eval import Returns
from marltui.runs.history.metrics import Series

History = Mapping[str, Series]


class Subject(NamedTuple):
    """The run that is logged."""

    id: str
    config: Config
    folder: Path
    """Where the loggers' files go."""


class Row(NamedTuple):
    iteration: int
    values: Mapping[str, float]
    episodes: Returns
    """Each episode's returns, if the iteration had an evaluation."""


class Logger(ABC):
    @abstractmethod
    def __init__(self, subject: Subject, history: History) -> None:
        """Make the copy hold this history, and nothing that going back has cut from it."""

    @abstractmethod
    def append(self, row: Row) -> None: ...

    def close(self) -> None:  # noqa: B027
        """This is called once everything has been appended."""

    def abandon(self) -> None:  # noqa: B027
        """This is called instead of `close` after a failure."""
