"""A search's own copy of all that it began with: config files, code, and other runs' checkpoints.

So editing, moving or deleting any of those reaches none of its runs.
"""

from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from functools import cached_property
from pathlib import Path

from marltui.client.code import keep_code, keep_data
from marltui.client.create import Keeper
from marltui.client.origin import Origin
from marltui.client.sources import pin_once
from marltui.config.schema import Config
from marltui.runs.code.mirror import Mirror, mirror_of
from marltui.runs.code.store import CodeStore, Layout
from marltui.runs.studies import Search, StudyFolder


class Project:
    def __init__(self, folder: StudyFolder, search: Search) -> None:
        self._folder, self._search = folder.path, search
        self._code, self._files = CodeStore(folder.path / "code"), CodeStore(folder.path / "conf")
        self.keeper = Keeper(folder.path, search.working_directory)

    def keep(
        self, configs: Sequence[Config], files: Sequence[Path], origin: Origin | None
    ) -> list[str]:
        """Make the copy, and return notices. `configs` have each value that a range can choose."""
        for typed, source in pin_once(configs, origin.folder if origin else None).items():
            source.keep_in(self._folder)
            self._search.sources[typed] = source.reference
        self._files.folder.mkdir(0o700, exist_ok=True)  # a config file may hold secrets
        layout = Layout(root="/", import_paths=[], references=[], env_files=[], opened=[])
        names = [layout.name_of(file.absolute()) for file in files]
        self._files.set_launched(self._files.add(layout, dict.fromkeys(names)))
        values, notices = [config.plain() for config in configs], []
        if origin:
            notices = origin.give_code(self._code, values)
        else:
            keep_code(self._code, values)
        said = keep_data([(self._code, config) for config in configs])
        return notices + [notice for own in said for notice in own]

    @contextmanager
    def as_it_was(self) -> Iterator[None]:
        """Within this context, a config is composed and planned from the copy."""
        with (
            self._mirror.in_use(),
            chdir(self._mirror.unfold(Path(self._search.working_directory))),
        ):
            yield

    @cached_property
    def _mirror(self) -> Mirror:
        copies = [(x, copy) for x in (self._code, self._files) if (copy := x.launched())]
        mirror = mirror_of(*copies[0])
        for store, copy in copies[1:]:
            mirror.take(store, copy)
        return mirror
