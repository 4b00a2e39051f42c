"""A run's own copies of the user's code, in `code/`. Each is written once, and never changes."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from marltui.config.commands import Resume
from marltui.runs.changes import Change
from marltui.runs.checkpoints import checksum
from marltui.runs.files import DamagedFileError, Record, mode_in, read_record, sync, write_record


class Layout(Record):
    """Paths are relative to `root`."""

    root: str
    """The folder that the files were copied from."""
    import_paths: list[str]
    references: list[str]
    """Those of the config that lead to the user's own files."""
    env_files: list[str]
    links: list[str]
    """Data that was too large to copy."""


class CodeCopy(Layout):
    id: str
    files: dict[str, str]
    """Each with its SHA-256."""

    @property
    def by_name(self) -> dict[str, str]:
        """The checksums, under paths that don't depend on which other files were copied."""

        def name(file: Path) -> str:
            inside = (file.relative_to(x) for x in self.import_paths if file.is_relative_to(x))
            return str(min(inside, key=lambda path: len(path.parts), default=file.name))

        return {name(Path(file)): digest for file, digest in self.files.items()}

    @property
    def env_checksums(self) -> list[str | None]:
        return [self.files.get(file) for file in self.env_files]

    def changes_since(self, earlier: "CodeCopy") -> list[str]:
        old, new = earlier.by_name, self.by_name
        return sorted(name for name in old | new if old.get(name) != new.get(name))


def digest_of(checksums: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:12]


class CodeStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._launched = folder / "launched.json"

    def launched(self) -> CodeCopy | None:
        """None for a run that has no code of the user's, or is older than these copies."""
        return read_record(self._launched, CodeCopy)

    def after(self, changes: Iterable[Change]) -> CodeCopy | None:
        """The one that holds once a run has had these changes."""
        resumes = (x.command for x in changes if isinstance(x.command, Resume))
        if not (taken := [each.code.id for each in resumes if each.code]):
            return self.launched()
        if (copy := read_record(path := self.folder / f"{taken[-1]}.json", CodeCopy)) is None:
            raise DamagedFileError(path)
        return copy

    def add(self, layout: Layout, files: Iterable[str]) -> CodeCopy:
        """Checksums are of the copies, since the files may be being edited."""
        self.folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.folder) as scratch:
            (draft := Path(scratch) / "code").mkdir()
            checksums = {name: self._copy(Path(layout.root, name), draft / name) for name in files}
            for name in layout.links:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).symlink_to(Path(layout.root, name))
            copy = CodeCopy(**dict(layout), id=digest_of(checksums), files=checksums)
            try:
                draft.rename(self.folder / copy.id)
            except OSError:
                if not (self.folder / copy.id).exists():  # or another has made the same copy
                    raise
        write_record(self.folder / f"{copy.id}.json", copy)
        return copy

    def set_launched(self, copy: CodeCopy) -> None:
        write_record(self._launched, copy)

    def inherit(self, parent: "CodeStore") -> None:
        if parent.folder.exists():
            passing = shutil.ignore_patterns("__pycache__", ".draft-*")
            shutil.copytree(parent.folder, self.folder, symlinks=True, ignore=passing)

    def _copy(self, source: Path, target: Path) -> str:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        target.chmod(mode_in(self.folder.parent) | source.stat().st_mode & 0o111)
        sync(target)
        return checksum(target)
