"""A pack as a file: a gzipped tar whose first member lists the others, with their checksums."""

import gzip
import hashlib
import io
import re
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import IO, cast

from pydantic import Field, ValidationError

from marltui import __version__, formatting
from marltui.errors import MarltuiError
from marltui.runs.home import is_name
from marltui.runs.state.checkpoints import checksum
from marltui.runs.state.records import Versioned
from marltui.runs.storage.files import Record

PACK_FORMAT = 1
INDEX = "pack.json"
MOST_INDEX_BYTES = 128 * 2**20
# Weights hardly compress, so a large pack that claims to grow this much is no honest one.
MOST_GROWTH, ANY_GROWTH_UP_TO = 200, 256 * 2**20
_MOST_HEADER_BYTES = 2**18
_SHARED = r"run\.json|learner\.json|(checkpoints|code)/.+"
_IN_A_RUN = re.compile(
    rf"(sources/[^/]+/)?({_SHARED})|(launch|config)\.yaml|(supervisor|labels|provenance)\.json"
    r"|events\.jsonl|metrics/(index\.json|\d+/\d+\.bin)|evaluations/[^/]+\.json"
)


class Entry(Record):
    size: int = Field(ge=0)
    sha256: str


class Index(Versioned):
    marltui: str
    runs: list[str] = Field(min_length=1)
    files: dict[str, Entry]

    def digest_of(self, run: str) -> str:
        """A digest of all that the pack has of one run, whatever the run's name."""
        own = sorted(
            (name.partition("/")[2], entry.sha256)
            for name, entry in self.files.items()
            if name.startswith(f"{run}/")
        )
        return hashlib.sha256(repr(own).encode()).hexdigest()[:32]


def write_archive(folder: Path, runs: list[str], file: Path) -> None:
    """`folder` has a folder for each of the runs."""
    paths = {str(x.relative_to(folder)): x for x in sorted(folder.rglob("*")) if x.is_file()}
    files = {name: Entry(size=x.stat().st_size, sha256=checksum(x)) for name, x in paths.items()}
    index = Index(format_version=PACK_FORMAT, marltui=__version__, runs=runs, files=files)
    with tarfile.open(file, "w:gz", compresslevel=3) as archive:

        def add(name: str, content: IO[bytes], size: int, executable: bool = False) -> None:
            member = tarfile.TarInfo(name)
            member.size, member.mode = size, 0o755 if executable else 0o644
            archive.addfile(member, content)

        add(INDEX, io.BytesIO(text := index.model_dump_json(indent=1).encode()), len(text))
        for name, path in paths.items():
            with path.open("rb") as content:
                add(name, content, files[name].size, bool(path.stat().st_mode & 0o100))


def extract_archive(file: Path, folder: Path) -> Index:
    """Extract a pack into an empty folder, which the caller deletes if this raises."""
    if not hasattr(tarfile, "data_filter"):
        raise MarltuiError("Reading a pack safely takes Python 3.11.4 or later.")
    with file.open("rb") as raw:
        if raw.read(2) != b"\x1f\x8b":
            raise _no_pack(file)
        raw.seek(0)
        try:
            return _extract(_Rationed(gzip.GzipFile(fileobj=raw)), file, folder)
        except EOFError:
            raise MarltuiError(f"{file} is cut short. Copy it again.") from None
        except (
            *(tarfile.TarError, gzip.BadGzipFile, zlib.error, ValueError, RecursionError),
            *(FileExistsError, NotADirectoryError, IsADirectoryError),  # a file is a folder too
        ):
            raise MarltuiError(f"{file} is damaged. Copy it again.") from None


class _Rationed:
    """A stream with a limit on what is read, since tarfile would load a header of any size."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream, self._left = stream, _MOST_HEADER_BYTES

    def allow(self, n_bytes: int) -> None:
        self._left = n_bytes + _MOST_HEADER_BYTES

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._left -= len(data)
        if self._left < 0:
            raise tarfile.ReadError
        return data


def _extract(stream: _Rationed, file: Path, folder: Path) -> Index:
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|") as archive:
        first = archive.next()
        if first is None or first.name != INDEX or not first.isreg():
            raise _no_pack(file)
        if first.size > MOST_INDEX_BYTES:
            raise MarltuiError(f"{file} is oversized: it lists too many files.")
        stream.allow(first.size)
        index = _read_index(cast(IO[bytes], archive.extractfile(first)).read(), file)
        _check_room(index, file, folder)
        awaited, runs = dict(index.files), set(index.runs)
        while member := archive.next():
            run, *parts = member.name.split("/")
            if not member.isreg() or run not in runs or {"", ".", ".."} & {*parts}:
                raise MarltuiError(
                    f"{file} is refused: {member.name!r} is a link, or lies outside its runs."
                )
            if not _IN_A_RUN.fullmatch("/".join(parts)):
                raise MarltuiError(f"{file} is refused: {member.name!r} is no part of a run.")
            if (entry := awaited.pop(member.name, None)) is None or entry.size != member.size:
                raise MarltuiError(f"{file} is damaged: {member.name!r} isn't as it is listed.")
            stream.allow(member.size)
            archive.extract(member, folder, filter="data")
            if checksum(folder / member.name) != entry.sha256:
                raise MarltuiError(f"{file} is damaged: {member.name!r} has another checksum.")
    while stream.read(2**16):  # gzip checks its own sum only at the end
        pass
    if awaited:
        raise MarltuiError(f"{file} is damaged: it lacks {next(iter(awaited))!r}.")
    return index


def _read_index(text: bytes, file: Path) -> Index:
    try:
        if (version := Versioned.model_validate_json(text).format_version) > PACK_FORMAT:
            raise MarltuiError(
                f"{file} is a pack in format {version}, and this marltui reads up to "
                f"{PACK_FORMAT}. Upgrade marltui."
            )
        index = Index.model_validate_json(text)
    except ValidationError:
        raise MarltuiError(f"{file} is damaged: its list of files can't be read.") from None
    if not all(map(is_name, index.runs)) or len({*index.runs}) < len(index.runs):
        raise MarltuiError(f"{file} is refused: it has a run whose name no run can have.")
    return index


def _check_room(index: Index, file: Path, folder: Path) -> None:
    size = sum(entry.size for entry in index.files.values())
    if size > max(ANY_GROWTH_UP_TO, MOST_GROWTH * file.stat().st_size):
        raise MarltuiError(
            f"{file} is oversized: it would unpack to over {MOST_GROWTH} times its own size."
        )
    if size > (free := shutil.disk_usage(folder).free):
        needs, has = formatting.memory(size), formatting.memory(free)
        raise MarltuiError(f"{file} is oversized: it needs {needs}, and the disk has {has} free.")


def _no_pack(file: Path) -> MarltuiError:
    return MarltuiError(f"{file} isn't a pack that `marltui pack` wrote, or it is damaged.")
