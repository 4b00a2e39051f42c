"""`marltui gc`: the checkpoints that ended runs can do without."""

import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from marltui.errors import MarltuiError
from marltui.runs.finishes import lasting_finishes
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import SavedCheckpoint
from marltui.runs.storage.files import bytes_in

Kept = Literal["newest", "best", "manual"]
KEPT: tuple[Kept, ...] = ("newest", "best", "manual")


class Garbage(NamedTuple):
    run: Run
    folders: list[Path]

    @property
    def bytes(self) -> int:
        """The bytes to be freed, without files that a kept checkpoint or a fork also has."""
        return bytes_in(self.folders, unshared=True)


def find_garbage(runs: Sequence[Run], also: Collection[Kept] = ()) -> list[Garbage]:
    """A live run prunes its own checkpoints, and is passed over."""
    found = (Garbage(run, _spare(run, also)) for run in runs if run.status().state.ended)
    return [each for each in found if each.folders]


def collect(garbage: Garbage, also: Collection[Kept] = ()) -> bool:
    """Delete the garbage. Returns False if the run has been resumed meanwhile."""
    if (lock := garbage.run.claim()) is None:
        return False
    try:
        for folder in sorted({*garbage.folders} & {*_spare(garbage.run, also)}):
            if folder.name.startswith("."):
                shutil.rmtree(folder, ignore_errors=True)
            else:
                garbage.run.checkpoints.delete(folder)
    finally:
        os.close(lock)
    return True


def _spare(run: Run, also: Collection[Kept]) -> list[Path]:
    """The checkpoints that can go, with those that are half written or set aside as damaged."""
    store = run.checkpoints
    saved = store.saved()
    kinds: dict[Kept, list[str]] = {
        "newest": [x.id for x in (*saved[-1:], *(_newest_whole(run) if saved[1:] else ()))],
        "best": [*store.prized(saved), *lasting_finishes(run)],
        "manual": [each.id for each in saved if each.reason == "manual"],
    }
    if audit := run.progress().audit:  # a resume may have to go back to that one
        kinds["newest"] += [each.id for each in saved if audit.needs(each.id)]
    kept = {name for kind, names in kinds.items() if kind not in also for name in names}
    leftovers = [path for pattern in (".*", "*.damaged") for path in store.folder.glob(pattern)]
    return [each.path for each in saved if each.id not in kept] + [*filter(Path.is_dir, leftovers)]


def _newest_whole(run: Run) -> list[SavedCheckpoint]:
    """The checkpoint that a resume would take. If none is whole, all may be needed to mend one."""
    try:
        return list(filter(None, run.checkpoints.newest_whole()[:1]))
    except MarltuiError:
        return run.checkpoints.saved()
