"""Other runs' checkpoints that a config names. A run keeps its own links to them.

A config holds `NAME@CHECKPOINT+PIN`. The pin is the run's identity, and then four digits that tell
the checkpoint from one of the same id in a copy of the run. The name is only where to look first.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from marltui.errors import UsageError
from marltui.runs.home import NoSuchRunError, find_run, home
from marltui.runs.migrations import folder as migrations
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import REPLAY_PREFIX, SavedCheckpoint
from marltui.runs.state.identity import folders_of
from marltui.runs.state.records import IDENTITY_DIGITS, MANIFEST
from marltui.runs.storage.access import restrict
from marltui.runs.storage.files import link_or_copy

FOLDER = "sources"
PINNED = re.compile(rf"(?P<name>.+)@(?P<at>\d+-i\d+)\+(?P<pin>[0-9a-f]{{{IDENTITY_DIGITS + 4}}})")


class Source(NamedTuple):
    run: Run
    checkpoint: SavedCheckpoint

    @property
    def pin(self) -> str:
        digest = hashlib.sha256(repr(self.checkpoint.created).encode()).hexdigest()
        return self.run.manifest().identity + digest[:4]

    @property
    def reference(self) -> str:
        """The reference leads to these very weights, or to none."""
        name, home_folder = self.run.id, self.run.location.parent
        if home_folder.name == FOLDER:
            name = name.rpartition("@")[0]
        elif home_folder.resolve() != home().resolve():
            name = str(self.run.location)
        return f"{name}@{self.checkpoint.id}+{self.pin}"

    def keep_in(self, folder: Path) -> None:
        """As much of its run folder as it takes to build the networks."""
        if (copy := Run(folder / FOLDER / Path(self.reference).name)).path.exists():
            return
        self.checkpoint.verify()
        copy.path.mkdir(parents=True)
        restrict(copy.path, self.run.path)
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
    """For a stored config, whose sources are kept in the folder `keeper`."""
    if pinned := PINNED.fullmatch(reference):
        for source in _candidates(pinned["name"], pinned["at"], pinned["pin"], keeper):
            if source.pin == pinned["pin"]:
                return source
        raise UsageError(
            f"{pinned['name']}@{pinned['at']} has been deleted, and no run keeps those weights. "
            "To take a present run's, leave out the + and what follows it."
        )
    name, at = split_reference(reference)
    if keeper and at and (kept := migrations.kept_source(keeper, reference)).is_dir():
        return Source(run := Run(kept), run.checkpoints.find(at))
    is_kept = Path(name).parent.name == FOLDER and (Path(name) / MANIFEST).is_file()
    run = Run(Path(name)) if is_kept else find_run(name, whole=True)
    return Source(run, run.find_checkpoint(at))


def find_typed_source(reference: str, keeper: Path | None) -> Source:
    """A name that the user types means the run that has it now.

    Only if there is none does it mean a checkpoint of that name which the `keeper` has.
    """
    try:
        return find_source(reference, keeper if PINNED.fullmatch(reference) else None)
    except NoSuchRunError:
        name, at = split_reference(reference)
        kept = [
            x for x in _kept_in(keeper, at or "") if x.reference.startswith(f"{Path(name).name}@")
        ]
        if len({each.pin for each in kept}) != 1:
            raise
        return kept[0]


def inherit_sources(parent: Path, fork: Path) -> None:
    """A fork's history and its first checkpoint name all of its parent's."""
    for kept in (parent / FOLDER).glob("*"):
        source = Source(run := Run(kept), run.checkpoints.find(None))
        source.keep_in(fork)
        if not PINNED.fullmatch(kept.name):
            (fork / FOLDER / Path(source.reference).name).rename(fork / FOLDER / kept.name)


def _candidates(name: str, at: str, pin: str, keeper: Path | None) -> Iterator[Source]:
    """The keeper's own, then the run itself or a copy of it, and last what anything else keeps."""
    yield from _kept_in(keeper, at)
    identity = pin[:IDENTITY_DIGITS]
    for hint in (home() / name, home()):  # the run of that name may be a copy that went its own way
        yield from _at(folders_of(identity, hint, home()), at)
    for pattern in ("*", ".studies/*"):
        yield from _at(home().glob(f"{pattern}/{FOLDER}/*@{at}*"), at)


def _kept_in(keeper: Path | None, at: str) -> Iterator[Source]:
    return _at((keeper / FOLDER).glob("*@*") if keeper else (), at)


def _at(folders: Iterable[Path], at: str) -> Iterator[Source]:
    for run in map(Run, sorted(folders)):
        yield from (Source(run, x) for x in run.checkpoints.saved() if x.id == at)
