"""A run's own copies of the user's code, in `code/`. A copy gains the files that it opens."""

import glob
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from marltui.config.commands import Resume
from marltui.credentials import is_named_for_credentials, without_credentials
from marltui.runs.migrations.code import close_old_copies
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import checksum
from marltui.runs.storage.access import mask_for, restrict
from marltui.runs.storage.files import (
    DamagedFileError,
    Record,
    mode_in,
    read_record,
    sync,
    write_record,
)

MOST_FILES, MOST_BYTES = 2000, 32 * 2**20
# Stands for `..` in the stored path of a file that lies above a copy's root.
_UP = "__parent__"


class Layout(Record):
    """Paths are relative to `root`."""

    root: str
    """The folder that the files were copied from."""
    import_paths: list[str]
    references: list[str]
    """The config's references that lead to the user's own files."""
    env_files: list[str]
    """Episodes that were saved with other versions of these files can't be continued."""
    opened: list[str] | None = None
    """The files that were copied because the code opened them. None if that is unknown."""
    listings: dict[str, list[str]] = {}
    """What the code found for each glob pattern. A folder's name ends in a slash."""
    left: dict[str, str] = {}
    """Files that were left for the credentials in them, each with a checksum of the rest."""
    symlinks: dict[str, str] = {}
    """The links on the way to a source file, each with the path that it stands for."""

    def take_over(self, other: "Layout") -> None:
        """What another copy knows of the project besides its files, which may have another root."""

        def own(name: str) -> str:
            return self.name_of(other.original(name)) + "/" * name.endswith("/")

        self.listings |= {own(k): [*map(own, names)] for k, names in other.listings.items()}
        self.left |= {own(name): digest for name, digest in other.left.items()}
        self.symlinks |= {own(name): target for name, target in other.symlinks.items()}

    def listing(self, pattern: str) -> list[str]:
        """What the pattern finds in the project now."""
        found = glob.glob(pattern, root_dir=self.root, recursive=True)  # noqa: PTH207 (takes `..`)
        return sorted(
            name + "/" * self.original(name).is_dir() for name in found if "__pycache__" not in name
        )

    def original(self, name: str) -> Path:
        return Path(os.path.normpath(Path(self.root, name)))

    def name_of(self, original: Path) -> str:
        return os.path.relpath(original, self.root)


class CodeCopy(Layout):
    id: str = Field(pattern=r"^[0-9a-f]+$")
    """The id names a folder and may come from someone else, so its form is checked."""
    files: dict[str, str]
    """Each with its SHA-256."""

    @property
    def by_name(self) -> dict[str, str]:
        """The checksums, under paths that don't depend on which other files were copied."""
        return {self.short_name(self.original(name)): x for name, x in self.checksums.items()}

    @property
    def checksums(self) -> dict[str, str]:
        """Of its files, of those that were left, and of its listings."""
        listings = {
            pattern: digest_of(dict.fromkeys(x, "")) for pattern, x in self.listings.items()
        }
        return self.files | self.left | listings

    @property
    def env_checksums(self) -> list[str | None]:
        return [*map(self.checksums.get, self.env_files)]

    def short_name(self, original: Path) -> str:
        return short_name(original, map(self.original, self.import_paths))


def short_name(file: Path, import_paths: Iterable[Path]) -> str:
    """The file's path from the nearest folder that code is imported from."""
    paths = (os.path.relpath(file, folder) for folder in import_paths)
    return min(paths, key=lambda path: (path.count("../"), path.count("/")), default=file.name)


def digest_of(checksums: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:12]


def rest_of(file: Path) -> str | None:
    """A checksum of all but its credentials. None for a file that is nothing else, or is gone."""
    if is_named_for_credentials(file) or not file.is_file():
        return None
    return digest_of({"": without_credentials(file) or checksum(file)})


class CodeStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._launched = folder / "launched.json"

    def launched(self) -> CodeCopy | None:
        """None for a run that has no code of the user's, or is older than these copies."""
        return read_record(self._launched, CodeCopy)

    def copies(self) -> list[CodeCopy]:
        records = (x for x in sorted(self.folder.glob("*.json")) if x != self._launched)
        return [self.read(record.stem) for record in records]

    def after(self, changes: Iterable[Change]) -> CodeCopy | None:
        """The one that holds once a run has had these changes."""
        resumes = (x.command for x in changes if isinstance(x.command, Resume))
        taken = [each.code.id for each in resumes if each.code]
        return self.read(taken[-1]) if taken else self.launched()

    def add(
        self, layout: Layout, files: Iterable[str], stored: Mapping[str, Path] | None = None
    ) -> CodeCopy:
        """Checksums are of the copies, since the files may be being edited.

        Those in `stored` are taken from another copy, and not from the project.
        """
        stored = stored or {}
        self.folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.folder) as scratch:
            (draft := Path(scratch) / "code").mkdir()
            checksums = {name: self._copy(layout, name, draft, stored.get(name)) for name in files}
            for name, source in stored.items():
                self._open_up(draft / _stored_path(name), source)
            # Seeds may open different files, and still have the same code.
            copy = CodeCopy(**dict(layout), id="0", files=checksums)
            incidental = {*(layout.opened or ()), *layout.listings} - {*layout.env_files}
            copy.id = digest_of({k: x for k, x in copy.checksums.items() if k not in incidental})
            if (self.folder / f"{copy.id}.json").exists():
                return self.read(copy.id)
            try:
                draft.rename(self.folder / copy.id)
            except OSError:
                if not (self.folder / copy.id).exists():  # or another has made the same copy
                    raise
        write_record(self.folder / f"{copy.id}.json", copy)
        return copy

    def extend(
        self,
        copy_id: str,
        sources: Mapping[str, Path],
        patterns: Iterable[str],
        left: Iterable[str],
    ) -> None:
        """Add what the code has opened or listed. `sources` has each file's content by name."""
        copy = self.read(copy_id)
        copy.listings = {pattern: copy.listing(pattern) for pattern in patterns} | copy.listings
        copy.left = {x: rest for x in left if (rest := rest_of(copy.original(x)))} | copy.left
        new = {name: source for name, source in sources.items() if name not in copy.files}
        for name, source in new.items():
            copy.files[name] = self._copy(copy, name, self.folder / copy.id, source)
        copy.opened = None if copy.opened is None else [*copy.opened, *new]
        write_record(self.folder / f"{copy.id}.json", copy)
        if (launched := self.launched()) and launched.id == copy.id:
            self.set_launched(copy)

    def keep_output(self, copy: CodeCopy, name: str, source: Path) -> None:
        """Store a file that the code has written beside itself."""
        self._copy(copy, name, self.folder / copy.id, source)

    def contents(self, copy: CodeCopy) -> Iterator[tuple[str, Path]]:
        """Each stored file with its name, including those that the code has written."""
        top = self.folder / copy.id
        for folder, _, names in os.walk(top, onerror=_unless_missing):
            for path in (Path(folder, name) for name in sorted(names)):
                parts = [".." if part == _UP else part for part in path.relative_to(top).parts]
                if not path.is_symlink() and "__pycache__" not in parts:
                    yield "/".join(parts), path

    def files_of(self, copy: CodeCopy) -> dict[str, Path]:
        """The copy's files that are there, without any that the code wrote."""
        found = dict(self.contents(copy))
        return {name: found[name] for name in copy.files if name in found}

    def set_launched(self, copy: CodeCopy) -> None:
        write_record(self._launched, copy)

    def inherit(self, parent: "CodeStore") -> None:
        if parent.folder.exists():
            passing = shutil.ignore_patterns("__pycache__", ".draft-*")
            shutil.copytree(parent.folder, self.folder, symlinks=True, ignore=passing)
            for path in (self.folder, *self.folder.rglob("*")):
                if not path.is_symlink():
                    restrict(path, parent.folder / path.relative_to(self.folder))
            close_old_copies(self)

    def read(self, copy_id: str) -> CodeCopy:
        if (copy := read_record(path := self.folder / f"{copy_id}.json", CodeCopy)) is None:
            raise DamagedFileError(path)
        return copy

    def _copy(self, layout: Layout, name: str, top: Path, source: Path | None = None) -> str:
        (target := top / _stored_path(name)).parent.mkdir(parents=True, exist_ok=True)
        target.touch(0o600)
        shutil.copyfile(source or layout.original(name), target)
        for each in map(str, [*reversed(Path(name).parents), name]):
            self._open_up(top / _stored_path(each), layout.original(each))
        sync(target)
        return checksum(target)

    def _open_up(self, path: Path, original: Path) -> None:
        """As far as both the run and the original are open. With no original it stays closed."""
        run = self.folder.parent
        with suppress(FileNotFoundError, PermissionError):  # or another user of the group made it
            executable = original.stat().st_mode & 0o111
            mode = run.stat().st_mode if path.is_dir() else mode_in(run) | executable
            path.chmod(mode & mask_for(original, path))


def _unless_missing(error: OSError) -> None:
    """Another user mustn't get the project's present files in the place of a closed copy's."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _stored_path(name: str) -> Path:
    return Path(*(_UP if part == ".." else part for part in Path(name).parts))
