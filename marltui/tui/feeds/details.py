"""What the list of runs reads only for a filter, for the selected run, or for a study."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from marltui.errors import MarltuiError
from marltui.runs.control.status import Status
from marltui.runs.filtering import searchable_settings
from marltui.runs.run import Run
from marltui.runs.storage.files import bytes_in
from marltui.runs.studies import Search, StudyFolder, Trial


class Details:
    """A run's settings and size are read again only once the run has changed."""

    def __init__(self) -> None:
        self.settings: dict[str, dict[str, Any]] = {}
        self.sizes: dict[str, int] = {}
        self.studies: dict[str, Trial | Search] = {}
        self._read_at: dict[tuple[str, str], object] = {}

    def read(self, runs: Iterable[Status], selected: Status | None, with_settings: bool) -> bool:
        """Returns whether anything is new."""
        earlier = dict(self._read_at), dict(self.studies)
        studies = set()
        for run in runs:
            if with_settings and self._is_due("settings", run, len(run.changes)):
                self.settings[run.id] = searchable_settings(Run(run.path))
            studies |= {run.sweep} if run.study and run.sweep else set()
        if selected and self._is_due("size", selected, selected.saved_iteration, selected.state):
            self.sizes[selected.id] = bytes_in([selected.path])
        for name in studies:
            with suppress(MarltuiError, OSError):
                if study := StudyFolder(name).read():
                    self.studies[name] = study
        return earlier != (self._read_at, self.studies)

    def _is_due(self, kind: str, run: Status, *signs: object) -> bool:
        earlier = self._read_at.get((kind, run.id))
        self._read_at[kind, run.id] = run.created, *signs
        return earlier != self._read_at[kind, run.id]
