"""Seeing the files that the user's Python opens, and copying each into the mirror at first use."""

import fcntl
import glob
import json
import os
import re
import sys
import threading
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Literal

import marltui
from marltui.credentials import holds_credentials
from marltui.runs.code.mirror import Mirror
from marltui.runs.code.store import MOST_BYTES, MOST_FILES
from marltui.runs.home import home
from marltui.runs.storage.files import LineTail

Outcome = Literal["copied", "credentials", "large", "elsewhere", "listed"]
"""The middle three say why a file is read where it is. A glob pattern is `listed`."""
_EVENTS = {
    "open", "sqlite3.connect", "os.listdir", "os.scandir", "glob.glob",
    "pathlib.Path.glob", "pathlib.Path.rglob",
}  # fmt: skip
_TOOLS_OWN = re.compile(r"(/site-packages|/dist-packages|\.egg-info|\.dist-info|/\.git)/")
_SYSTEMS = re.compile(r"/(proc|sys|dev|etc|run|usr/(share|lib\w*)|lib\w*)/|.*/\.[^/]+/")
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT
_LISTERS = ("iterdir", "walk", "_walk")


class Copier:
    """Each process that runs the code has a copier. They take turns to write one journal."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, copy = mirror, mirror.copy
        self._journal = LineTail(mirror.journal_path)
        self._settled = {mirror.resolved(copy.original(name)) for name in copy.files}
        self._files = len(copy.files)
        self._bytes = sum(x.stat().st_size for x in map(mirror.of, self._settled) if x.exists())
        self._heard: set[str] = set()
        self._written: set[Path] = set()
        self._thread = threading.local()
        self._listed: set[Path] = set()
        self._not_the_users = [Path(marltui.__file__).resolve().parent, mirror.top.parents[1]]
        self._not_the_users += [Path(os.__file__).parent]
        self._not_the_users += [home()] * (not Path(copy.root).is_relative_to(home()))
        self.is_closed = False
        """Python can't remove an audit hook."""

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """This audit hook is called before a file is opened, and so can still replace the file."""
        if event not in _EVENTS or self.is_closed or hasattr(self._thread, "busy"):
            return
        self._thread.busy = True
        try:
            with suppress(OSError, TypeError, ValueError):  # a descriptor, or the call's own fault
                text = os.fsdecode(arguments[0])
                if event == "sqlite3.connect":
                    self._on_open(text, writes=False)
                elif event != "open":
                    self._on_listing(event, text, arguments[1:], sys._getframe(1))
                elif text not in self._heard:
                    self._on_open(text, writes=bool(arguments[2] & _WRITES))
        finally:
            del self._thread.busy

    def on_native_open(self, original: Path) -> None:
        """Any program may have opened the file. It was the user's code if its link was used."""
        with suppress(OSError):
            if self._mirror.was_followed(original) and original.suffix not in (".py", ".pyc"):
                self._settle(original, through_mirror=True)

    def on_look(self, original: Path) -> None:
        """Code may go by whether a file exists. But code that lists a folder looks at all."""
        with suppress(OSError):
            is_data = original.is_file() and original.suffix != ".py"
            if is_data and original.parent not in self._listed:
                self._settle(original, through_mirror=True)

    def _on_open(self, text: str, writes: bool) -> None:
        mirror, is_cache = self._mirror, text.endswith(".pyc")
        path = Path(os.path.abspath(source_from_cache(text) if is_cache else text))  # noqa: PTH100
        inside = path.is_relative_to(mirror.top)
        original = mirror.resolved(mirror.original(path)) if inside else path
        if not writes and (inside or (not _SYSTEMS.match(str(path)) and _called_from(mirror.top))):
            if not original.is_file():
                return  # it may yet appear
            # `Path.resolve` leads out of the mirror, by following its link.
            self._settle(original, inside or mirror.was_followed(original))
        elif writes:
            self._written.add(original)  # what the code writes is no input
        if len(self._heard) > 10 * MOST_FILES:
            self._heard, self._written = set(), set()
        self._heard.add(text)

    def _on_listing(self, event: str, text: str, rest: tuple[Any, ...], caller: Any) -> None:
        """Code that picks among a folder's files must find the same ones each time."""
        mirror = self._mirror
        if not text.startswith(str(mirror.top)):
            return
        path = mirror.resolved(mirror.original(Path(os.path.normpath(text))))
        if event.startswith("os."):
            if not caller.f_globals.get("__name__", "").startswith(("importlib", "marltui.")):
                self._listed.add(path)
            # Imports and globs list folders too, and the code may list that of its own source.
            caller = caller.f_back if caller.f_code.co_name in _LISTERS else caller
            if not caller.f_code.co_filename.startswith(str(mirror.top)) or any(path.glob("*.py")):
                return
        if event != "glob.glob":
            ending = "*" if event.startswith("os.") else "**/" * ("rglob" in event) + str(rest[0])
            path = Path(glob.escape(str(path)), ending)
        if path not in self._settled and (pattern := mirror.copy.name_of(path)):
            self._settle(path, through_mirror=True, outcome="listed")
            for name in mirror.copy.listings.get(pattern) or mirror.copy.listing(pattern):
                file = mirror.copy.original(name)
                if not name.endswith("/") and mirror.of(file).exists():
                    self._settle(file, through_mirror=True)

    def _settle(self, original: Path, through_mirror: bool, outcome: Outcome | None = None) -> None:
        mirror = self._mirror
        if original in self._settled or original in self._written:
            return
        if outcome is None and mirror.has_own(original):
            return
        is_foreign = any(map(original.is_relative_to, self._not_the_users))
        if is_foreign or _TOOLS_OWN.search(str(original)):
            return
        with mirror.journal_path.open("a") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            for name, _, size in map(json.loads, self._journal.read()):
                self._settled.add(Path(name))
                self._files, self._bytes = self._files + 1, self._bytes + size
            if original in self._settled or self._files > 2 * MOST_FILES:
                return
            if (outcome := outcome or self._outcome(original, through_mirror)) == "copied":
                mirror.put(original, original)
            size = original.stat().st_size if outcome == "copied" else 0
            print(json.dumps([str(original), outcome, size]), file=journal)

    def _outcome(self, original: Path, through_mirror: bool) -> Outcome:
        if holds_credentials(original):
            return "credentials"
        if not through_mirror:
            return "elsewhere"
        fits = self._files < MOST_FILES and self._bytes + original.stat().st_size <= MOST_BYTES
        return "copied" if fits else "large"


def _called_from(top: Path) -> bool:
    frame: Any = sys._getframe()
    while frame is not None and not frame.f_code.co_filename.startswith(str(top)):
        frame = frame.f_back
    return frame is not None
