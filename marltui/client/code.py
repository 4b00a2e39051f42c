"""Giving a run its copy of the user's code: at launch, and when it is resumed or forked."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from marltui.config.code import code_in, require_file
from marltui.config.commands import NewCode
from marltui.config.schema import Config, shaping
from marltui.credentials import holds_credentials
from marltui.errors import MarltuiError
from marltui.processes import run_job
from marltui.runs.code.imports import Sources
from marltui.runs.code.store import CodeCopy, CodeStore, Layout, rest_of, short_name
from marltui.runs.migrations.code import edited_before_copies, files_to_carry
from marltui.runs.run import Run
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import checksum


class Taken(NamedTuple):
    new: NewCode | None = None
    notices: Sequence[str] = ()


class Found(NamedTuple):
    """The user's files, by their own paths."""

    import_paths: list[Path]
    references: list[str]
    sources: list[Path]
    env_files: list[Path]
    left: list[Path]
    """Source files that hold credentials, which stay where they are."""
    notices: list[str]
    listings: Sequence[Path] = ()

    def add_to(self, store: CodeStore, opened: Sequence[Path] = ()) -> CodeCopy:
        return store.add(*self._layout(self._root(), opened))

    def add_on_top(self, store: CodeStore, copy: CodeCopy, stored: Mapping[str, Path]) -> CodeCopy:
        """The `stored` files of another run's copy come along, and win over the project's."""
        kept = {copy.original(name): path for name, path in stored.items()}
        both = self._replace(
            import_paths=[*map(copy.original, copy.import_paths), *self.import_paths],
            references=[*copy.references, *self.references],
            sources=[*kept, *self.sources],
            env_files=self.env_files
            or [x for x in map(copy.original, copy.env_files) if x in kept],
        )
        opened = [x for x in map(copy.original, copy.opened or ()) if x in kept]
        layout, files = both._layout(self._root(copy.root), None if copy.opened is None else opened)
        layout.take_over(copy)
        return store.add(layout, files, {layout.name_of(x): path for x, path in kept.items()})

    def _root(self, *others: str) -> str:
        return os.path.commonpath([*others, *(x.parent for x in self.sources), *self.import_paths])

    def _layout(self, root: str, opened: Sequence[Path] | None) -> tuple[Layout, list[str]]:
        """Also returns the names of the files to copy."""

        def relative(paths: Iterable[Path]) -> list[str]:
            return [os.path.relpath(path, root) for path in dict.fromkeys(paths)]

        links = {x for file in self.sources for x in (file, *file.parents) if x.is_symlink()}
        layout = Layout(
            root=root,
            import_paths=relative(self.import_paths),
            references=self.references,
            env_files=relative(self.env_files),
            opened=None if opened is None else relative(opened),
            left={relative([x])[0]: rest for x in self.left if (rest := rest_of(x))},
            symlinks={relative([x])[0]: str(x.resolve()) for x in sorted(links)},
        )
        layout.listings = {pattern: layout.listing(pattern) for pattern in relative(self.listings)}
        files = {*self.sources, *self.env_files, *(opened or ())} - {*self.left, *self.listings}
        return layout, relative(sorted(files))


def keep_code(store: CodeStore, configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Make one copy with the source files of all of these configs. Returns notices."""
    if (found := find_code(configs, Path.cwd())).references:
        store.set_launched(found.add_to(store))
    return found.notices


def keep_data(queued: Sequence[tuple[CodeStore, Config]]) -> list[list[str]]:
    """Set the code up once, to copy what it opens, for runs that won't start until later.

    Returns each run's notices. Code that can't be set up here gets its data when its run starts.
    """
    builds = defaultdict[tuple[str, str], list[int]](list)
    for place, (store, config) in enumerate(queued):
        if copy := store.launched():
            builds[copy.id, shaping(config)].append(place)
    requests = [
        {"values": queued[places[0]][1].plain(), "folders": [queued[x][0].folder for x in places]}
        for places in builds.values()
    ]
    notices: list[list[str]] = [[] for _ in queued]
    with suppress(MarltuiError):
        said = run_job("plan:keep_data", requests=requests) if requests else []
        for places, own in zip(builds.values(), said, strict=True):
            for place in places:
                notices[place] = own
    return notices


def keep_data_of(queued: Sequence[tuple[Run, Config]]) -> None:
    said = keep_data([(run.code, config) for run, config in queued])
    for (run, _), notices in zip(queued, said, strict=True):
        for notice in notices:
            run.say("notice", notice)


def take_code(
    run: Run, config: Mapping[str, Any], working_directory: str, changes: Sequence[Change]
) -> Taken:
    """Copy the user's code as it is now, for a run that has had these changes."""
    found = find_code([config], Path(working_directory))
    earlier, wanted = run.code.after(changes), code_in(config)
    kept = earlier.references if earlier else []
    if gone := [x for x in wanted.values() if x in kept and x not in found.references]:
        return Taken(notices=[f"{gone[0]} is gone, so the run goes on with its own copy."])
    for key, reference in wanted.items():
        require_file(key, reference)
    if not found.references:
        return Taken()
    if earlier is None:
        copy = found.add_to(run.code)
        if wanted == code_in(run.launch_config()):
            run.code.set_launched(copy)
            last = [setting.code for setting in run.provenance().settings[-1:]]
            return Taken(notices=edited_before_copies(last, copy))
        changed = sorted(copy.by_name)
    else:
        found, opened, changed = _compared(found, earlier)
        if not changed:
            return Taken()
        copy = found.add_to(run.code, opened)
    notice = f"The run takes its code as it is now. Changed: {', '.join(changed)}."
    return Taken(NewCode(id=copy.id, changed=changed), [notice])


def find_code(
    configs: Sequence[Mapping[str, Any]], working_directory: Path, without: Sequence[str] = ()
) -> Found:
    sources, references, env_files = Sources(working_directory), [], []
    named = [x for config in configs for x in code_in(config).items() if x[1] not in without]
    for key, reference in sorted(dict.fromkeys(named), key=lambda pair: pair[0] != "task.env"):
        references += [reference] * sources.add(reference)
        if key == "task.env":
            env_files = list(sources.files)
    left = [*filter(holds_credentials, sources.files)]
    notices = [
        f"`import {name}` gets the installed {name}, and not {file}. To use yours, rename it or "
        "install it."
        for name, file in sources.shadowed.items()
    ]
    files = [file for file in sources.files if file not in left]
    return Found(sources.import_paths, references, files, env_files, left, notices)


def _compared(found: Found, earlier: CodeCopy) -> tuple[Found, list[Path], list[str]]:
    """Adds what the code has been seen to open or list.

    Also returns the opened files that are as they were, and the names of all that isn't.
    """
    old = {earlier.original(name): digest for name, digest in earlier.checksums.items()}
    carried = files_to_carry(earlier)
    data = [x for x in map(earlier.original, carried) if x.is_file() and not holds_credentials(x)]
    left = [*found.left, *(x for x in map(earlier.original, earlier.left) if x.is_file())]
    now = {x: rest_of(x) for x in left} | {x: checksum(x) for x in (*found.sources, *data)}
    # The project may have moved, and its modules be found in another place.
    has_moved = not earlier.original(".").exists()
    listings = {} if has_moved else {earlier.original(x): x for x in earlier.listings}
    names = {path: short_name(path, found.import_paths) for path in (*now, *listings)}
    before = earlier.by_name
    edited = [x for x in now if now[x] != old.get(x, before.get(names[x])) and now[x]]
    edited += [path for path, x in listings.items() if earlier.listing(x) != earlier.listings[x]]
    # Nobody knows who reads a file of data, so an edited one counts as the env's.
    env_files = [x for x in map(earlier.original, earlier.env_files) if x in names]
    env_files += [*found.env_files, *(x for x in edited if x not in found.sources)]
    opened = [x for x in data if x not in env_files and x not in found.sources]
    found = found._replace(env_files=env_files, left=left, listings=list(listings))
    return found, opened, sorted(names[x] for x in edited)
