"""Writing a new run's folder."""

import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marltui.client.code import keep_code
from marltui.config.schema import Config
from marltui.launchers.local.start import LOGOUT_WARNING, ends_at_logout
from marltui.runs.events import Event
from marltui.runs.files import mode_in
from marltui.runs.records import FORMAT_VERSION, Manifest
from marltui.runs.run import Run


@contextmanager
def all_or_none(runs: Sequence[Run]) -> Iterator[None]:
    """A launch that fails or is interrupted leaves no folder."""
    try:
        yield
    except BaseException:
        for run in runs:
            shutil.rmtree(run.path, ignore_errors=True)
        raise


def write_files(
    run: Run, config: Config, inherit: Callable[[Run], None] = lambda run: None
) -> None:
    run.mailbox.create()
    run.write_config(config.plain())
    run.write_launch_config(config.plain())
    inherit(run)
    for path in (run.log_path, run.lock_path, run.events.path):
        path.touch()
    if not run.checkpoints.saved():  # a fork has its parent's
        for notice in keep_code(run, config.plain(), str(Path.cwd())):
            run.say("notice", notice)
    if config.launcher.name == "local" and ends_at_logout():
        run.events.append(Event(iteration=0, kind="notice", message=LOGOUT_WARNING))
    _set_access(run, config.launcher.group_writable)


def publish(run: Run, config: Config, working_directory: str | None = None, **place: Any) -> None:
    """Comes last, since the manifest is what makes a folder a run. `place` is that in a sweep."""
    run.write_manifest(
        Manifest(
            format_version=FORMAT_VERSION,
            created=time.time(),
            task=config.task.title,
            algorithm=config.algorithm.label,
            command_line=sys.argv[1:],
            working_directory=working_directory or str(Path.cwd()),
            **place,
        )
    )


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
