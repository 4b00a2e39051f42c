"""Storing the files that the user's code has opened or written, and saying which they are."""

import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from marltui import formatting
from marltui.learner.code.native_opens import NativeOpens
from marltui.learner.code.opens import Copier, Outcome
from marltui.runs.code.mirror import Mirror
from marltui.runs.code.store import MOST_BYTES, MOST_FILES, CodeStore
from marltui.runs.storage.files import LineTail, stamp_of

MOST_NOTICES = 20
_WORDS: dict[Outcome, str] = {
    "copied": "Copied with your code, which opens",
    "credentials": "Read where it is and not copied, since it holds credentials",
    "large": (
        f"Read where it is, since a run copies {MOST_FILES} files and "
        f"{formatting.memory(MOST_BYTES)} at most"
    ),
    "elsewhere": "Read where it is, since your code opens it by an absolute or relative path",
}
_LATE = "Read where it is, since the run's copy lacked it, and copied for later"


class CodeKeeper:
    def __init__(self, mirror: Mirror, stores: Sequence[CodeStore]) -> None:
        """Begins to watch. Each of the `stores` has the mirror's copy."""
        self._mirror, self._stores, copy = mirror, stores, mirror.copy
        mirror.journal_path.write_bytes(b"")
        self._journal, self._copier = LineTail(mirror.journal_path), Copier(mirror)
        sys.addaudithook(self._copier.hear)
        tops = [copy.original(path) for path in copy.import_paths]
        above = [top.parent for top in tops if top.parent != top.parent.parent]
        self._native = NativeOpens([*tops, *above])
        self._stamps = {path: stamp_of(mirror.of(path)) for path in mirror.own_files()}
        self._calls = self._notices = 0

    def keep_opened(self) -> list[str]:
        """Returns notices. Call it once the code has been set up, and after each iteration."""
        mirror, copy = self._mirror, self._mirror.copy
        for original in self._native.files():
            self._copier.on_native_open(original)
        self._calls += 1
        for original in mirror.looked_at() if self._calls <= 2 else ():
            self._copier.on_look(original)
        if self._calls == 2:  # a user has few inotify instances, and many runs
            self._native.close()
        found = defaultdict[Outcome, list[Path]](list)
        for name, outcome, _ in map(json.loads, self._journal.read()):
            found[outcome].append(Path(name))
        copied, listed = found.get("copied", []), found.pop("listed", [])
        contents = {copy.name_of(path): mirror.of(path) for path in copied}
        patterns, left = ([*map(copy.name_of, x)] for x in (listed, found.get("credentials", [])))
        for store in self._stores if contents or patterns or left else ():
            with suppress(PermissionError):  # another user's copy
                store.extend(copy.id, contents, patterns, left)
        self._stamps |= {path: stamp_of(mirror.of(path)) for path in copied}
        self._notices += len(found)
        words = _WORDS | ({"copied": _LATE} if self._calls > 1 else {})
        return [
            f"{words[outcome]}: {formatting.some([*map(copy.short_name, paths)])}."
            for outcome, paths in found.items()
            if self._notices <= MOST_NOTICES
        ]

    def keep_written(self) -> None:
        """Store what the code has written beside itself, which would go with the mirror."""
        mirror, copy = self._mirror, self._mirror.copy
        for original in mirror.own_files():
            if (stamp := stamp_of(mirror.of(original))) != self._stamps.get(original):
                for store in self._stores:
                    store.keep_output(copy, copy.name_of(original), mirror.of(original))
                self._stamps[original] = stamp

    def close(self) -> None:
        self._native.close()
        self._copier.is_closed = True
        if self._calls:  # a start that fails leaves no trace
            with suppress(OSError):
                self.keep_written()
