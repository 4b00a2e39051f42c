"""The run or search that a new run takes its code from, in the place of the user's project."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from marltui import formatting
from marltui.client.code import find_code, keep_code
from marltui.config.code import code_in, file_of
from marltui.errors import MarltuiError
from marltui.runs.code.mirror import Mirror, new_mirror
from marltui.runs.code.store import CodeCopy, CodeStore, short_name
from marltui.runs.migrations.code import close_old_copies
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import checksum

FILES_DIFFER = "Your files differ"


@dataclass(frozen=True)
class Origin:
    name: str
    folder: Path
    """The folder that has the `code` and the `sources`."""
    copy: CodeCopy | None
    launched_in: str
    run: Run | None
    """The run that has to be trusted. A search may have none left."""
    new_code: bool = False
    """The user wants their code as it is now, so the copy is only compared with that."""

    @classmethod
    def of(cls, run: Run, copy: CodeCopy | None) -> "Origin":
        return cls(run.id, run.path, copy, run.manifest().working_directory, run)

    @property
    def taken(self) -> CodeCopy | None:
        return None if self.new_code else self.copy

    @property
    def store(self) -> CodeStore:
        return CodeStore(self.folder / "code")

    @property
    def working_directory(self) -> str:
        """The origin's own while that exists, so that a relative path means the same file."""
        stays = self.taken and os.path.isdir(self.launched_in)  # noqa: PTH112 (it may be closed)
        return self.launched_in if stays else str(Path.cwd())

    @property
    def code_key(self) -> tuple[str, ...]:
        """This is equal for origins whose code is interchangeable."""
        return (copy.id, copy.root, self.launched_in) if (copy := self.taken) else ()

    def covered(self, config: Mapping[str, Any]) -> list[str]:
        """The config's references that lead into the copy."""
        return [x for x in code_in(config).values() if self.copy and _leads_into(x, self.copy)]

    @cached_property
    def _mirror(self) -> Mirror:
        assert self.copy is not None, "only a copy is imported from"
        return new_mirror(self.store, self.copy)

    def as_it_was(self, others: Sequence["Origin"] = ()) -> AbstractContextManager[None]:
        """Within this, configs are composed and planned from the copy, and then the others'."""
        if not self.taken:
            return nullcontext()
        for each in [*reversed(others), self] if others else ():
            if each.taken:
                self._mirror.take(each.store, each.taken)
        return self._mirror.in_use()

    def give_code(self, store: CodeStore, configs: Sequence[Mapping[str, Any]]) -> list[str]:
        """Make a new run's or search's copy. Returns notices of which code that is."""
        covered = [*dict.fromkeys(x for config in configs for x in self.covered(config))]
        if self.taken is None or not covered:
            keep_code(store, configs)
            return self._about_present_code(store.launched(), covered)
        copy, stored = self.taken, self.store.files_of(self.taken)
        altered = [name for name, path in stored.items() if checksum(path) != copy.files[name]]
        if sources := [name for name in altered if name.endswith(".py")]:
            raise MarltuiError(f"{stored[sources[0]]} isn't the code that {self.name} ran.")
        # Code is looked for from the present folder, since that is where an override was typed.
        added = find_code(configs, Path.cwd(), without=covered)
        store.set_launched(added.add_on_top(store, copy, stored))
        close_old_copies(store)

        notices = [f"It takes the code that {self.name} kept."]
        if differing := self._differing(configs):
            notices[0] += f" {FILES_DIFFER}: {formatting.some(differing)}."
        kept = {copy.original(name) for name in stored}
        files = [*map(copy.original, copy.files), *filter(None, map(file_of, covered))]
        files += added.sources
        if lacking := [copy.short_name(x) for x in dict.fromkeys(files) if x not in kept]:
            notices.append(f"Taken as it is now, since that lacks it: {formatting.some(lacking)}.")
        if altered:
            notices.append(f"Rewritten since {self.name} began: {formatting.some(altered)}.")
        return notices

    def _about_present_code(self, now: CodeCopy | None, covered: Sequence[str]) -> list[str]:
        if now is None:
            return []
        if self.copy is None or not covered:
            named = formatting.some(now.references)
            return [f"{self.name} has no copy of {named}, so it takes your code as it is now."]
        before, opened = self.copy.by_name, self.copy.opened or ()
        differing = [name for name, x in now.by_name.items() if before.get(name) != x]
        differing += [
            self.copy.short_name(path)
            for name in opened
            if (path := self.copy.original(name)).is_file()
            if checksum(path) != self.copy.files.get(name)
        ]
        how = f"differs from that of {self.name} in {formatting.some(differing)}"
        how = how if differing else f"is the same as that of {self.name}"
        return [f"It takes your code as it is now, which {how}."]

    def _differing(self, configs: Sequence[Mapping[str, Any]]) -> list[str]:
        assert self.copy is not None, "only a copy is compared"
        # A module may be found in another place by now.
        found = find_code(configs, Path(self.working_directory))
        moved = {short_name(path, found.import_paths): path for path in found.sources}
        differing = []
        for name, digest in self.copy.files.items():
            short = self.copy.short_name(original := self.copy.original(name))
            if not os.access(path := moved.get(short, original), os.R_OK) or not path.is_file():
                differing.append(f"{short} (gone)")
            elif checksum(path) != digest:
                differing.append(short)
        return differing


def _leads_into(reference: str, copy: CodeCopy) -> bool:
    """A reference to another class in one of the copy's files leads into it too."""
    if reference in copy.references:
        return True
    if file := file_of(reference):
        return copy.name_of(file) in copy.files
    module = reference.rpartition(":" if ":" in reference else ".")[0].replace(".", "/")
    return not copy.by_name.keys().isdisjoint([f"{module}.py", f"{module}/__init__.py"])
