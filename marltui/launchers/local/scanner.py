"""Which runs are going and which wait. One that is not going is read again only once it changes."""

from contextlib import suppress
from typing import NamedTuple

from marltui.errors import MarltuiError
from marltui.launchers.local.capacity import occupant_of
from marltui.runs.control.lifecycle import Ended, Held, Lifecycle, Queued
from marltui.runs.control.queue import Occupant
from marltui.runs.home import folder_names, home
from marltui.runs.run import Run
from marltui.runs.storage.files import stamp_of


class ScannedRun(NamedTuple):
    run: Run
    lifecycle: Lifecycle
    occupant: Occupant | None = None
    """None unless the run has a supervisor."""


class RunScanner:
    def __init__(self) -> None:
        self._resting: dict[str, tuple[object, ScannedRun]] = {}

    def scan(self) -> list[ScannedRun]:
        """Return the home's runs, in the order of their ids."""
        root, earlier, seen = home(), self._resting, []
        self._resting = {}
        for name in folder_names():
            stamp = stamp_of(f"{root}/{name}/supervisor.json")
            known, scanned = earlier.get(name, (None, None))
            if stamp != known:
                scanned = _look(Run(root / name))
            if scanned is not None:
                seen.append(scanned)
                if scanned.occupant is None:
                    self._resting[name] = stamp, scanned
        return seen


def _look(run: Run) -> ScannedRun | None:
    """None for what is not a run, or not yet."""
    with suppress(MarltuiError, OSError):
        run.manifest()
        lifecycle = run.lifecycle()
        if not isinstance(lifecycle.phase, Queued | Held | Ended):
            status = run.status()
            if not (status.state.ended or status.in_queue):
                return ScannedRun(run, lifecycle, occupant_of(status, lifecycle.claim))
        return ScannedRun(run, lifecycle)
    return None
