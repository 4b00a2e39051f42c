"""Commands for a run that waits in a queue. The run has no process, so the viewer acts."""

import os
from contextlib import suppress

from marltui.client.pending import PendingCommand
from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Stop
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.launchers.local.environment import take_environment
from marltui.runs.control.lifecycle import Ended, Held
from marltui.runs.control.scheduler import slurm
from marltui.runs.run import LOCK_PATIENCE_SECONDS, Run
from marltui.runs.state.records import Ending, State
from marltui.runs.storage.lock import take_lock


def submit_to_queued(run: Run, command: Command) -> PendingCommand:
    """A change stays in the mailbox, where the learner finds it before its first iteration."""
    if (lock := take_lock(run.lock_path, LOCK_PATIENCE_SECONDS)) is None:
        return PendingCommand(run, command)  # it has just started
    try:
        if not run.status().in_queue:
            return PendingCommand(run, command)
        match command:
            case Stop() | Kill():
                return _cancel(run, command)
            case Pause():
                _hold(run, True)
                for request in run.mailbox.pending():
                    if request.command == Resume():
                        run.mailbox.answer(request, _iteration(run), "paused again", applied=False)
                return _answered(run, command, "held in the queue", applied=True)
            case Checkpoint():
                return _answered(run, command, "the run is queued", applied=False)
            case Resume():
                return _resume(run, command)
        return PendingCommand(run, command)
    finally:
        os.close(lock)


def cancel_job(run: Run) -> None:
    """A job that this misses ends by itself, once it reads the folder."""
    with suppress(MarltuiError):
        if job := (lifecycle := run.lifecycle()).job:
            slurm("scancel", job, cluster=lifecycle.cluster)


def _cancel(run: Run, command: Command) -> PendingCommand:
    cancel_job(run)
    take_environment(run)
    run.mailbox.refuse_all(_iteration(run), "the run stopped first")
    pending = _answered(run, command, "taken out of the queue", applied=True)
    run.say("stopped", "while queued")
    run.write_lifecycle(run.lifecycle().to(Ended(Ending(state=State.STOPPED))))
    return pending


def _resume(run: Run, command: Resume) -> PendingCommand:
    """A learner starts with one resume, so this takes over the overrides of any that is pending."""
    earlier, overrides, code = [], [], None
    for request in run.mailbox.pending():
        if isinstance(request.command, Resume):
            earlier.append(request)
            overrides += request.command.overrides
            code = request.command.code
    overrides += command.overrides
    pending = PendingCommand(run, Resume(overrides=overrides, code=command.code or code))
    try:
        _hold(run, False)
    except MarltuiError:
        run.mailbox.withdraw(pending.request)
        raise
    for request in earlier:
        run.mailbox.answer(request, _iteration(run), "joined to a later resume", applied=True)
    if command.overrides and (lifecycle := run.lifecycle()).claim:
        # Imported as needed, since Hydra is slow to load.
        from marltui.config.composing.compose import amend
        from marltui.launchers.local.claims import claim_on_resume

        config = amend(run.config(), overrides)
        claim = claim_on_resume(config, run.progress(), lifecycle.claim)
        run.write_lifecycle(lifecycle.to(lifecycle.phase, claim=claim))
    return pending


def _hold(run: Run, held: bool) -> None:
    lifecycle = run.lifecycle().requeued()
    if (queued := lifecycle.queued) and isinstance(lifecycle.phase, Held) != held:
        if lifecycle.job:
            slurm(
                "scontrol", "uhold" if held else "release", lifecycle.job, cluster=lifecycle.cluster
            )
        run.write_lifecycle(lifecycle.to(Held(queued) if held else queued))


def _answered(run: Run, command: Command, message: str, *, applied: bool) -> PendingCommand:
    pending = PendingCommand(run, command)
    run.mailbox.answer(pending.request, _iteration(run), message, applied=applied)
    return pending


def _iteration(run: Run) -> int:
    return run.progress().iteration
