"""Giving a run its supervisor, or a place in a queue: at launch, or when it is resumed."""

import os
from collections.abc import Callable
from pathlib import Path

from marltui.client.code import keep_data_of
from marltui.client.create import Draft, publish, write_files
from marltui.client.origin import Origin
from marltui.client.pending import PendingCommand
from marltui.config.checks.extras import check_installed
from marltui.config.checks.notices import misread
from marltui.config.commands import Resume
from marltui.config.composing.compose import amend
from marltui.config.composing.external import whole_config
from marltui.config.schema import Config, SlurmConfig
from marltui.config.verbs import Command
from marltui.errors import MarltuiError, UsageError
from marltui.launchers import slurm
from marltui.launchers.local.claims import claim_on_resume
from marltui.launchers.local.environment import leave_environment
from marltui.launchers.local.queue import joining
from marltui.launchers.local.start import start_supervisor
from marltui.runs.code.imports import files_of_command
from marltui.runs.control.lifecycle import ApplyOnly, Ended, Lifecycle, Queued, Training
from marltui.runs.home import all_or_none, home, make_run_folder
from marltui.runs.recovery import recover
from marltui.runs.run import Run
from marltui.runs.state.provenance import fingerprints
from marltui.runs.state.records import Ending, State
from marltui.runs.storage.lock import take_lock


def launch(config: Config, name: str | None = None, origin: Origin | None = None) -> Run:
    """Make a run and start or submit it. Returns at once: see `await_start`."""
    return launch_draft(Draft(config, origin=origin), name)


def launch_draft(draft: Draft, name: str | None) -> Run:
    check_installed(config := draft.config)
    run = make_run_folder(name)
    lock = take_lock(run.lock_path)
    assert lock is not None, "nobody else knows of the folder yet"
    try:
        with all_or_none([run]):
            write_files(run, draft)
            if isinstance(config.launcher, SlurmConfig):
                keep_data_of([(run, config)] if draft.copies_code else [])
                job = slurm.submit_run(run, config.launcher)
                run.enter_queue(Lifecycle(Queued(), **job))
                publish(run, draft)
            else:
                run.write_lifecycle(Lifecycle(Training()))
                publish(run, draft)
                start_supervisor(run, lock)
            return run
    finally:
        os.close(lock)


def await_start(run: Run, say: Callable[[str], None] = lambda activity: None) -> None:
    """Wait until a new run's env and networks are built. If they can't be, leave no run."""
    if run.lifecycle().job:  # which may not start for days
        return
    said = None
    for status in run.watch():
        if status.state is not State.STARTING:
            break
        if status.activity not in (None, said):
            say(said := str(status.activity))
    if status.state.ended_badly and not run.progress().ready:
        hints = misread(run.launch_config())
        run.remove()
        raise UsageError(" ".join([f"The run couldn't start. {status.error}", *hints]))


def relaunch(run: Run, command: Command) -> PendingCommand | None:
    """Start a learner on an ended run, to train on or only to apply a change.

    Returns None if another viewer has just started one.
    """
    if not (run.manifest().command and isinstance(command, Resume)):
        run.require_networks()
    config = _config_to_resume(run, command) if isinstance(command, Resume) else None
    if config is None and run.checkpoints.newest() is None:
        raise MarltuiError(
            f"{run.id} has ended without a checkpoint, so there is nothing to change."
        )

    ended = run.status()
    if (lock := run.claim()) is None:
        return PendingCommand(run, command) if run.status().state.ended else None
    try:
        run.mailbox.create()  # some ways of copying a folder drop the empty parts
        recover(run)
        run.mailbox.refuse_all(run.progress().iteration, "the run ended first")
        earlier = Ended(Ending(state=ended.state, error=ended.error))
        lifecycle = run.lifecycle().to(earlier)  # a run that was lost couldn't say so itself
        if config is not None and (pending := _queue_again(run, command, config, lifecycle)):
            return pending
        kind = ApplyOnly if config is None else Training
        run.write_lifecycle(lifecycle.handed_over(kind(fallback=earlier)))
        pending = PendingCommand(run, command)
        start_supervisor(run, lock)
        return pending
    finally:
        os.close(lock)


def _config_to_resume(run: Run, command: Resume) -> Config:
    if run.manifest().command:
        if run.status().state is State.FINISHED:
            raise MarltuiError(f"The command of {run.id} has finished. Start another with exec.")
        _follow_project(run)
        return whole_config(run.config(), command.overrides)
    config, newest = amend(run.config(), command.overrides), run.checkpoints.newest()
    at_end = newest and not config.iterations_left(newest.iteration, newest.frames)
    # A run has yet to finish if it was lost on the way out, or its last checkpoint is damaged.
    finished = at_end and run.status().state is State.FINISHED
    if newest and finished and run.checkpoints.newest_whole()[0] == newest:
        raise MarltuiError(
            f"{run.id} has reached its end, at iteration {newest.iteration}. To go on, resume "
            "it with a higher experiment.max_n_iters or max_n_frames."
        )
    return config


def _follow_project(run: Run) -> None:
    """A command whose folder is gone goes on in the present one, if that has the same code."""
    if Path((manifest := run.manifest()).working_directory).is_dir():
        return
    here = fingerprints(files_of_command(manifest.command or [], Path.cwd()))
    if not here or here not in [each.code for each in run.provenance().settings]:
        raise MarltuiError(
            f"{run.id} ran in {manifest.working_directory}, which is gone. Resume it from the "
            "folder that now has its code, unchanged, or put a link to that in the old place."
        )
    run.write_manifest(manifest.model_copy(update={"working_directory": str(Path.cwd())}))


def _queue_again(
    run: Run, resume: Command, config: Config, ended: Lifecycle
) -> PendingCommand | None:
    """Queue a resumed run. Returns None for one that is to start at once, on this machine."""
    assert isinstance(ended.phase, Ended)
    sweep = run.sweep()
    if isinstance(config.launcher, SlurmConfig):
        if slurm.has_slurm():
            job = slurm.submit_run(run, config.launcher, sweep)
            run.enter_queue(ended.handed_over(Queued(fallback=ended.phase), **job))
            return PendingCommand(run, resume)
        run.say("notice", "This machine has no Slurm, so the run goes on here.")
    if sweep is None or run.path.parent.resolve() != home().resolve():
        return None
    claim = claim_on_resume(config, run.progress(), ended.claim)
    if run.manifest().command:
        leave_environment(run)
    with joining(sweep) as dispatcher:
        run.enter_queue(ended.handed_over(Queued(dispatcher, ended.phase), claim=claim))
        return PendingCommand(run, resume)
