"""Which runs are going and which wait. One that is not going is read again only once it changes."""

from contextlib import suppress
from typing import NamedTuple

from marltui.errors import MarltuiError
from marltui.runs.files import stamp_of
from marltui.runs.home import folder_names, home
from marltui.runs.records import Lifecycle
from marltui.runs.run import Run
from marltui.runs.status import Status


class Sighting(NamedTuple):
    run: Run
    lifecycle: Lifecycle
    status: Status | None
    """None unless it has a supervisor."""


class Census:
    def __init__(self) -> None:
        self._resting: dict[str, tuple[object, Sighting]] = {}

    def take(self) -> list[Sighting]:
        """In the order of their ids."""
        root, earlier, seen = home(), self._resting, []
        self._resting = {}
        for name in folder_names():
            stamp = stamp_of(f"{root}/{name}/supervisor.json")
            known, sighting = earlier.get(name, (None, None))
            if stamp != known:
                sighting = _look(Run(root / name))
            if sighting is not None:
                seen.append(sighting)
                if sighting.status is None:
                    self._resting[name] = stamp, sighting
        return seen


def _look(run: Run) -> Sighting | None:
    """None for what is not a run, or not yet."""
    with suppress(MarltuiError, OSError):
        run.manifest()
        lifecycle = run.lifecycle()
        if lifecycle.ending or lifecycle.queued:
            return Sighting(run, lifecycle, None)
        status = run.status()
        return Sighting(run, lifecycle, None if status.state.ended or status.in_queue else status)
    return None
