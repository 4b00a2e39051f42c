"""Giving a run its supervisor: at launch, or when an ended run is resumed."""

import os
import secrets
import shutil
import socket
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path

from marltui.config.compose import amend
from marltui.config.extras import check_installed
from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.runs.checkpoints import SavedCheckpoint
from marltui.runs.commands import Command, Resume
from marltui.runs.events import Event
from marltui.runs.files import mode_in
from marltui.runs.home import make_run_folder
from marltui.runs.lock import take_lock
from marltui.runs.records import FORMAT_VERSION, Ending, Lifecycle, Manifest, State
from marltui.runs.run import Run
from marltui.runs.settling import settle
from marltui.runs.status import boot_id
from marltui.runs.ticket import Ticket
from marltui.supervisor import logout
from marltui.supervisor.processes import spawn


def launch(
    config: Config,
    name: str | None = None,
    inherit: Callable[[Run], None] = lambda run: None,
    working_directory: str | None = None,
) -> Run:
    """Make a run and start it. Returns at once: see `await_start`."""
    check_installed(config)
    run = make_run_folder(name)
    lock = take_lock(run.lock_path)
    assert lock is not None, "nobody else knows of the folder yet"
    try:
        run.mailbox.create()
        run.write_config(config.plain())
        run.write_launch_config(config.plain())
        inherit(run)
        run.log_path.touch()
        if logout.ends_at_logout():
            run.events.append(Event(iteration=0, kind="notice", message=logout.WARNING))
        _set_access(run, config.launcher.group_writable)
        _begin_attempt(run, 1)
        run.write_manifest(  # last, since it is what makes the folder a run
            Manifest(
                format_version=FORMAT_VERSION,
                created=time.time(),
                task=config.task.name,
                algorithm=config.algorithm.name,
                command_line=sys.argv[1:],
                working_directory=working_directory or str(Path.cwd()),
            )
        )
        _start_supervisor(run, lock)
    except Exception:
        shutil.rmtree(run.path, ignore_errors=True)
        raise
    finally:
        os.close(lock)
    return run


def await_start(run: Run) -> None:
    """Wait until a new run's env and networks are built. If they can't be, leave no run."""
    status = next(status for status in run.watch() if status.state is not State.STARTING)
    if status.state.ended_badly and not run.progress().ready:
        run.remove()
        raise UsageError(f"The run couldn't start. {status.error}")


def relaunch(run: Run, command: Command) -> Ticket:
    """Start a new learner on an ended run: to train on, or only to apply a change."""
    if run.manifest().imported_from:
        raise MarltuiError(f"{run.id} was imported, so it has metrics but no networks.")
    newest = run.checkpoints.newest()
    if isinstance(command, Resume):
        config = amend(run.config(), command.overrides)
        at_end = newest and not config.iterations_left(newest.iteration, newest.frames)
        # One that was lost on the way out has yet to finish, as has one whose last is damaged.
        if newest and at_end and run.status().state is State.FINISHED and _is_whole(run, newest):
            raise MarltuiError(
                f"{run.id} has reached its end, at iteration {newest.iteration}. To go on, resume "
                "it with a higher experiment.max_n_iters or max_n_frames."
            )
    elif newest is None:
        raise MarltuiError(
            f"{run.id} has ended without a checkpoint, so there is nothing to change."
        )

    ended = run.status()
    if (lock := run.claim()) is None:
        return Ticket(run, command)  # another viewer was quicker, and its learner answers
    try:
        run.mailbox.create()  # some ways of copying a folder drop the empty parts
        settle(run)
        run.mailbox.refuse_all(run.progress().iteration, "the run ended first")
        _begin_attempt(
            run,
            run.lifecycle().attempt + 1,
            Ending(state=ended.state, error=ended.error),
            errand=not isinstance(command, Resume),
        )
        ticket = Ticket(run, command)
        _start_supervisor(run, lock)
    finally:
        os.close(lock)
    return ticket


def _is_whole(run: Run, newest: SavedCheckpoint) -> bool:
    return run.checkpoints.newest_whole()[0] == newest


def _set_access(run: Run, group_writable: bool) -> None:
    """Whoever can write a run can have its next resume import their code."""
    if group_writable:
        run.path.chmod(run.path.stat().st_mode | stat.S_IRWXG | stat.S_ISGID)
    for path in run.path.rglob("*"):
        if path.is_dir():
            path.chmod(run.path.stat().st_mode)
        elif path.stat().st_nlink == 1:  # a fork shares the others with its parent
            path.chmod(mode_in(run.path))


def _begin_attempt(
    run: Run, attempt: int, earlier: Ending | None = None, errand: bool = False
) -> None:
    run.write_lifecycle(
        Lifecycle(
            attempt=attempt,
            owner=secrets.token_hex(8),
            host=socket.gethostname(),
            boot=boot_id(),
            heartbeat=time.time(),
            earlier_ending=earlier,
            errand=errand,
        )
    )


def _start_supervisor(run: Run, lock: int) -> None:
    if status := spawn("marltui.supervisor", run, [lock]).wait():
        raise MarltuiError(f"The supervisor couldn't start: Python exited with status {status}.")
