"""Giving a run its supervisor: at launch, or when an ended run is resumed."""

import os
import shutil
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from marltui.config.compose import amend
from marltui.config.extras import check_installed
from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.runs.commands import Command, Resume
from marltui.runs.home import make_run_folder
from marltui.runs.lock import take_lock
from marltui.runs.records import FORMAT_VERSION, Ending, Lifecycle, Manifest, State
from marltui.runs.run import Run
from marltui.runs.ticket import Ticket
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
    run.manifest()  # refuses a newer format
    newest = run.checkpoints.newest()
    if isinstance(command, Resume):
        config = amend(run.config(), command.overrides)
        if newest and not config.iterations_left(newest.iteration, newest.frames):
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


def _begin_attempt(
    run: Run, attempt: int, earlier: Ending | None = None, errand: bool = False
) -> None:
    run.write_lifecycle(
        Lifecycle(
            attempt=attempt,
            host=socket.gethostname(),
            heartbeat=time.time(),
            earlier_ending=earlier,
            errand=errand,
        )
    )


def _start_supervisor(run: Run, lock: int) -> None:
    if status := spawn("marltui.supervisor", run, lock, str(lock)).wait():
        raise MarltuiError(f"The supervisor couldn't start: Python exited with status {status}.")
