"""Writing a new run's folder."""

import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from marltui.client.code import keep_code
from marltui.config.code import code_in
from marltui.config.compose import with_settings
from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.launchers.local.start import LOGOUT_WARNING, ends_at_logout
from marltui.notifications import misconfiguration
from marltui.runs.events import Event
from marltui.runs.files import mode_in
from marltui.runs.records import FORMAT_VERSION, Manifest
from marltui.runs.run import Run
from marltui.runs.sources import find_source


class Draft(NamedTuple):
    """A run that is yet to be made."""

    config: Config
    prepare: Callable[[Run], None] = lambda run: None
    """Writes what it has from the start, such as a parent's checkpoint."""
    parent: Run | None = None
    sibling: Run | None = None
    """An earlier run of its search, whose copy of the code and whose sources it takes."""
    external: dict[str, Any] | None = None
    """Under `exec`, what is stored in the place of the config."""


def write_files(run: Run, draft: Draft) -> None:
    config = _with_sources(run, draft)
    run.mailbox.create()
    run.write_config(draft.external or config.plain())
    run.write_launch_config(draft.external or config.plain())
    draft.prepare(run)
    for path in (run.log_path, run.lock_path, run.events.path):
        path.touch()
    if draft.sibling and code_in(draft.sibling.launch_config()) == code_in(config.plain()):
        run.code.inherit(draft.sibling.code)
    elif draft.parent is None:  # a fork has its parent's
        for notice in keep_code(run, config.plain(), str(Path.cwd())):
            run.say("notice", notice)
    if config.launcher.name == "local" and ends_at_logout():
        run.events.append(Event(iteration=0, kind="notice", message=LOGOUT_WARNING))
    for fault in misconfiguration():
        run.say("notice", fault)
    _set_access(run, config.launcher.group_writable)


def publish(run: Run, draft: Draft, **place: Any) -> None:
    """Comes last, since the manifest is what makes a folder a run. `place` is that in a sweep."""
    config, parent, external = draft.config, draft.parent, draft.external
    run.write_manifest(
        Manifest(
            format_version=FORMAT_VERSION,
            created=time.time(),
            task=external["task"]["name"] if external else config.task.title,
            algorithm=external["algorithm"]["name"] if external else config.algorithm.label,
            command=external["command"] if external else None,
            command_line=sys.argv[1:],
            working_directory=parent.manifest().working_directory if parent else str(Path.cwd()),
            parent=parent.id if parent else None,
            **place,
        )
    )


def _with_sources(run: Run, draft: Draft) -> Config:
    """Each other run that it names is pinned to a checkpoint, which it gets its own links to."""
    pinned, keeper = {}, draft.parent or draft.sibling
    for key, reference in draft.config.other_runs.items():
        try:
            source = find_source(reference, keeper.path if keeper else None)
            source.keep_in(run.path)
        except MarltuiError as error:
            raise UsageError(f"{key}={reference}: {error}") from None
        pinned[key] = source.reference
    return with_settings(draft.config.plain(), pinned, None) if pinned else draft.config


def _set_access(run: Run, group_writable: bool) -> None:
    """Whoever can write a run can have its next resume import their code."""
    if group_writable:
        run.path.chmod(run.path.stat().st_mode | stat.S_IRWXG | stat.S_ISGID)
    for path in run.path.rglob("*"):
        if path.is_symlink():
            continue
        if path.is_dir():
            path.chmod(run.path.stat().st_mode)
        elif path.stat().st_nlink == 1:  # a fork shares the others with its parent
            path.chmod(mode_in(run.path) | path.stat().st_mode & 0o111)
