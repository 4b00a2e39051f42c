"""Other runs' checkpoints that a config names. A run keeps its own links to them."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from marltui.runs.checkpoints import REPLAY_PREFIX, SavedCheckpoint
from marltui.runs.files import link_or_copy
from marltui.runs.home import find_run, home
from marltui.runs.run import MANIFEST, Run

FOLDER = "sources"


class Source(NamedTuple):
    run: Run
    checkpoint: SavedCheckpoint
    reference: str
    """It leads to this very checkpoint, however the run goes on."""

    def keep_in(self, folder: Path) -> None:
        """As much of its run folder as it takes to build the networks."""
        if (copy := Run(_kept_at(folder, self.reference))).path.exists():
            return
        self.checkpoint.verify(with_replay=False)
        (checkpoint := copy.checkpoints.folder / self.checkpoint.id).mkdir(parents=True)
        for file in self.checkpoint.path.iterdir():
            if not file.name.startswith(REPLAY_PREFIX):
                link_or_copy(file, checkpoint / file.name)
        link_or_copy(self.run.path / MANIFEST, copy.path / MANIFEST)
        copy.write_progress(self.run.progress())
        copy.code.inherit(self.run.code)


def split_reference(reference: str) -> tuple[str, str | None]:
    """`RUN` or `RUN@CHECKPOINT`. A folder's own name may have an `@`."""
    name, _, at = reference.rpartition("@")
    return (reference, None) if not name or Path(reference).is_dir() else (name, at)


def find_source(reference: str, keeper: Path | None = None) -> Source:
    """Among those that the run in the folder `keeper` has, and else in the run home."""
    name, at = split_reference(reference)
    if keeper and at and (kept := _kept_at(keeper, reference)).is_dir():
        return Source(run := Run(kept), run.checkpoints.find(at), reference)
    saved = (run := find_run(name)).find_checkpoint(at)
    at_home = run.path.parent == home().absolute()
    return Source(run, saved, f"{run.id if at_home else run.path}@{saved.id}")


def _kept_at(keeper: Path, reference: str) -> Path:
    """Runs in two other folders may have the same id."""
    folder, _, name = reference.rpartition("/")
    digest = f".{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}" if folder else ""
    return keeper / FOLDER / f"{name}{digest}"
