"""Which runs are going and which wait. One that is not going is read again only once it changes."""

from contextlib import suppress
from typing import NamedTuple

from marltui.errors import MarltuiError
from marltui.runs.files import stamp_of
from marltui.runs.home import folder_names, home
from marltui.runs.lifecycle import (
    Ended,
    Held,
    Lifecycle,
    Queued,
)
from marltui.runs.run import Run
from marltui.runs.status import Status


class ScannedRun(NamedTuple):
    run: Run
    lifecycle: Lifecycle
    status: Status | None
    """None unless it has a supervisor."""


class RunScanner:
    def __init__(self) -> None:
        self._resting: dict[str, tuple[object, ScannedRun]] = {}

    def scan(self) -> list[ScannedRun]:
        """In the order of their ids."""
        root, earlier, seen = home(), self._resting, []
        self._resting = {}
        for name in folder_names():
            stamp = stamp_of(f"{root}/{name}/supervisor.json")
            known, scanned = earlier.get(name, (None, None))
            if stamp != known:
                scanned = _look(Run(root / name))
            if scanned is not None:
                seen.append(scanned)
                if scanned.status is None:
                    self._resting[name] = stamp, scanned
        return seen


def _look(run: Run) -> ScannedRun | None:
    """None for what is not a run, or not yet."""
    with suppress(MarltuiError, OSError):
        run.manifest()
        lifecycle = run.lifecycle()
        if isinstance(lifecycle.phase, Queued | Held | Ended):
            return ScannedRun(run, lifecycle, None)
        status = run.status()
        return ScannedRun(run, lifecycle, None if status.state.ended or status.in_queue else status)
    return None
