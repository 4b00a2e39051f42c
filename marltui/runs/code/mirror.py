"""Where the user's code runs: a private folder that looks like the whole file system.

The files of the run's copy are real in it, and everything else is a link to where it is. So the
code finds whatever lies around it, copied or not, by any means and from any language.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from marltui.config.code import MIRROR
from marltui.processes import scratch_folder
from marltui.runs.code.store import CodeCopy, CodeStore
from marltui.runs.storage.files import read_record, write_record

# A new link gets this access time if the link to its folder had been followed.
_MAY_BE_FOLLOWED = 1


class Mirror:
    def __init__(self, top: Path) -> None:
        """`top` stands for `/`. The processes that share a mirror keep their notes beside it."""
        self.top = top
        self.journal_path = top.with_name("opened.jsonl")
        copy = read_record(top.with_name("copy.json"), CodeCopy)
        assert copy is not None, "`mirror_of` writes it first"
        self.copy = copy

    def of(self, original: Path) -> Path:
        return self.top.joinpath(*original.parts[1:])

    def original(self, path: Path) -> Path:
        return "/" / path.relative_to(self.top)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, the user's files are read here, also by the processes that are started."""
        earlier, os.environ[MIRROR] = os.environ.get(MIRROR, ""), str(self.top)
        try:
            yield
        finally:
            os.environ[MIRROR] = earlier

    def _link_to(self, original: Path) -> Path | None:
        """Returns the link through which that file is reached, or None if there is no such link."""
        path = self.top
        for part in original.parts[1:]:
            if (path := path / part).is_symlink():  # which doesn't count as following it
                return path
        return None

    def has_own(self, original: Path) -> bool:
        """True if the code finds another file there than the original."""
        path, link = self.of(original), self._link_to(original)
        return path.exists() if link is None else link == path and link.readlink() != original

    def was_followed(self, original: Path) -> bool:
        """True if the link to that file has been used. Links start with an access time of 0."""
        return (link := self._link_to(original)) is not None and link.lstat().st_atime > 0

    def unfold(self, folder: Path) -> Path:
        """Make the folder a real one here, with a link to each of the original's entries."""
        path = self.of(folder)
        if folder != folder.parent:
            self.unfold(folder.parent)
        if path.is_symlink() or not path.is_dir():
            (draft := self._draft).mkdir()
            followed = path.is_symlink() and path.lstat().st_atime > 0
            with suppress(OSError):  # it may be gone, or closed to listing
                for entry in folder.iterdir():
                    if entry.name != "__pycache__":
                        _link(draft / entry.name, entry, followed)
            path.unlink(missing_ok=True)
            draft.rename(path)
        return path

    def take(self, store: CodeStore, copy: CodeCopy) -> None:
        for path in copy.import_paths:
            self.unfold(self.resolved(copy.original(path)))
        for name, stored in store.contents(copy):
            self.put(self.resolved(copy.original(name)), stored, as_link=name not in copy.files)
        for name, target in copy.symlinks.items():
            original = copy.original(name)
            link = self.unfold(self.resolved(original.parent)) / original.name
            link.unlink(missing_ok=True)
            link.symlink_to(self.of(Path(target)))
        for pattern, names in copy.listings.items():
            self._list_as_before(copy, pattern, names)

    def resolved(self, original: Path) -> Path:
        """Follows the project's own links to source, as code does to reach what lies beside it."""
        for name in sorted(self.copy.symlinks, key=len, reverse=True):
            if original.is_relative_to(link := self.copy.original(name)):
                return self.copy.symlinks[name] / original.relative_to(link)
        return original

    def _list_as_before(self, copy: CodeCopy, pattern: str, names: list[str]) -> None:
        for name in sorted({*copy.listing(pattern)} - {*names}):
            original = self.resolved(copy.original(name))
            if (path := self.unfold(original.parent) / original.name).is_symlink():
                path.unlink()
            elif name.endswith("/"):
                shutil.rmtree(path, ignore_errors=True)
        for name in names:
            if name.endswith("/") and not copy.original(name).exists():
                self.unfold(self.resolved(copy.original(name)))

    def put(self, original: Path, content: Path, as_link: bool = False) -> None:
        """Programs and libraries are linked to, since a temporary folder may not let them run."""
        runs = content.stat().st_mode & 0o100 or content.name.endswith(tuple(EXTENSION_SUFFIXES))
        self.unfold(original.parent)
        draft = self._draft
        if as_link or (runs and content.suffix != ".py"):
            draft.symlink_to(content)
        else:
            shutil.copy2(content, draft)
        draft.replace(self.of(original))

    @property
    def _draft(self) -> Path:
        return self.top.with_name(f"draft-{os.getpid()}")

    def own_files(self) -> list[Path]:
        """Lists the originals of the files that are real here."""
        files = (entry for entry in self._entries() if entry.is_file(follow_symlinks=False))
        return [self.original(Path(entry.path)) for entry in files]

    def looked_at(self) -> list[Path]:
        """Lists the originals of the links that were followed, if only to see that they exist."""
        links = (entry for entry in self._entries() if entry.is_symlink())
        followed = (x for x in links if x.stat(follow_symlinks=False).st_atime > _MAY_BE_FOLLOWED)
        return [self.original(Path(entry.path)) for entry in followed]

    def _entries(self) -> Iterator[os.DirEntry[str]]:
        """Yields every file and link in the mirror, without following a link."""
        folders = [str(self.top)]
        for folder in folders:
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    folders += [entry.path] * (entry.name != "__pycache__")
                else:
                    yield entry


def mirror_of(store: CodeStore, copy: CodeCopy) -> Mirror:
    """The mirror lasts as long as the process, since what was built from the code may use it."""
    return _mirror_of(store.folder, copy.model_dump_json())


@cache
def _mirror_of(store: Path, record: str) -> Mirror:
    return new_mirror(CodeStore(store), CodeCopy.model_validate_json(record))


def new_mirror(store: CodeStore, copy: CodeCopy) -> Mirror:
    """An earlier mirror would lack the files that have appeared beside the code since."""
    folder = Path(tempfile.mkdtemp(dir=scratch_folder()))
    write_record(folder / "copy.json", copy)
    mirror = Mirror(folder / "mirror")
    mirror.take(store, copy)
    return mirror


def _link(path: Path, target: Path, followed: bool) -> None:
    path.symlink_to(target)
    os.utime(path, (_MAY_BE_FOLLOWED * followed, 0), follow_symlinks=False)
