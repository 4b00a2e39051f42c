"""The one way in which viewers act on a run, or on all of a sweep's runs."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence

from marltui.client.checks import check_command
from marltui.client.pending import PendingCommand
from marltui.client.queued import cancel_job, submit_to_queued
from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Set, Stop
from marltui.config.secrets import with_secrets_hidden, with_trainers_secrets_hidden
from marltui.config.verbs import Command
from marltui.errors import MarltuiError, UsageError
from marltui.runs.control.lifecycle import ApplyOnly, Held, Released
from marltui.runs.control.status import Status
from marltui.runs.history.events import Event
from marltui.runs.run import POLL_SECONDS, Run
from marltui.runs.state.records import State
from marltui.runs.trust import require_trust
from marltui.vault import hide_as_in


def carry_out(run: Run, command: Command, say: Callable[[str], None] = warnings.warn) -> Event:
    """Submit a command, and wait until the run has settled from it. `say` hears of a stall."""
    return _settled(submit(run, command), say)


def _settled(pending: PendingCommand, say: Callable[[str], None]) -> Event:
    answer = pending.wait(say)
    must_end = answer.kind == "applied" and isinstance(pending.command, Stop | Kill)
    for status in pending.run.watch():  # once a run has ended, its memory is free
        if status.state.ended or not (must_end or _applies_only(pending.run)):
            break
    return answer


def submit(run: Run, command: Command) -> PendingCommand:
    """Send a command. An ended run gets a new learner for those that need one."""
    while (pending := _try_to_submit(run, command)) is None:  # another sender was quicker
        time.sleep(POLL_SECONDS)
    return pending


def _try_to_submit(run: Run, command: Command) -> PendingCommand | None:
    if isinstance(command, Set):
        hidden = with_trainers_secrets_hidden if run.manifest().command else with_secrets_hidden
        command = command.model_copy(update={"values": hidden(command.values)})
    check_command(run, command)
    status = run.status()
    # A learner that only applies a change leaves the run as it was, so its end is waited for.
    if not (isinstance(command, Kill) or status.state.ended) and _applies_only(run):
        return None
    ended = status.state.ended
    going = not (ended or status.in_queue)
    if going and not isinstance(command, Kill) and (reason := run.disk_full.read().reason):
        raise MarltuiError(f"{reason} Until then it takes only `kill`.")
    if ended and command.acts_on_ended:  # its learner would be this user's
        require_trust([run])
    if isinstance(command, Resume) and command.overrides:
        from marltui.config.composing.compose import amend  # brings Hydra, which is slow to load
        from marltui.config.composing.external import whole_config

        if not status.external:
            run.require_networks()
        # Either refuses what a resume can't change.
        config = (whole_config if status.external else amend)(run.config(), command.overrides)
        command = command.model_copy(update={"overrides": hide_as_in(command.overrides, config)})
    if isinstance(command, Resume):
        resting = status.iteration and isinstance(run.lifecycle().phase, Held)  # as on Slurm
        starts_anew = ended or bool(resting) or run.lifecycle().phase == Released()
        command = _with_code(run, command, starts_anew and not status.external)
    if status.in_queue:
        return submit_to_queued(run, command)
    if not (ended and command.acts_on_ended):
        pending = PendingCommand(run, command)
        if going and isinstance(command, Kill):
            cancel_job(run)  # in case its node no longer reads the folder
        return pending

    from marltui.client.launch import relaunch

    return relaunch(run, command)


def _with_code(run: Run, command: Resume, starts_anew: bool) -> Resume:
    """Only a resume that starts a learner can give it new code."""
    if command.same_code or not starts_anew:
        return Resume(overrides=command.overrides)
    from marltui.client.code import take_code
    from marltui.config.composing.compose import amend

    run.require_networks()
    config, progress = amend(run.config(), command.overrides).plain(), run.progress()
    taken = take_code(run, config, run.manifest().working_directory, progress.changes)
    for notice in taken.notices:
        run.say("notice", notice)
    return Resume(overrides=command.overrides, code=taken.new)


def remove(runs: Sequence[Run]) -> None:
    """Remove runs that have ended or are queued. If any is going, none is touched."""
    require_removable(runs)
    for run in runs:
        if run.status().in_queue:
            carry_out(run, Kill())
    for run in runs:
        run.remove()


def discard(runs: Sequence[Run]) -> None:
    """Kill and remove runs, whatever their state."""
    list(broadcast(runs, Kill()))
    remove(runs)


def require_removable(runs: Sequence[Run]) -> None:
    for status in (run.status() for run in runs):
        if not (status.state.ended or status.in_queue):
            whole = status.sweep if len(runs) > 1 else status.id
            raise MarltuiError(f"{status.id} is live. End it first: marltui stop {whole}")


def pause_or_resume(run: Run) -> Command:
    """The opposite of where the run is, or of where a pending command is taking it."""
    requests, status = run.mailbox.pending(), run.status()
    for request in [] if status.state.ended or status.in_queue else reversed(requests):
        if isinstance(request.command, Pause | Resume):
            return Resume() if isinstance(request.command, Pause) else Pause()
    return Resume() if status.state is State.PAUSED or status.state.ended else Pause()


def _applies_only(run: Run) -> bool:
    return isinstance(run.lifecycle().phase, ApplyOnly)


def broadcast(
    runs: Sequence[Run], command: Command, say: Callable[[str], None] = warnings.warn
) -> Iterator[tuple[Run, Event]]:
    """Yield the answer of each run that the command bears on. A refusal doesn't stop the rest."""
    statuses = [(run, run.status()) for run in runs]
    if isinstance(command, Set):  # their configs differ, and none may get it if one can't
        for run, status in statuses:
            if bears_on(status, command) and not status.external:
                check_command(run, command)
    # Queued ones first, or they would start in the room that the others leave.
    statuses.sort(key=lambda pair: not pair[1].in_queue)
    sent = {run.id: _send(run, command) for run, status in statuses if bears_on(status, command)}
    for run in runs:
        if (answer := sent.get(run.id)) is not None:
            yield run, answer if isinstance(answer, Event) else _settled(answer, say)


def bears_on(status: Status, command: Command) -> bool:
    """Only `resume` bears on an ended run, since a change would start a learner for each."""
    if isinstance(command, Resume):
        halted = status.state.ended or status.state is State.PAUSED
        return bool(command.overrides) or (halted and status.state is not State.FINISHED)
    return not status.state.ended and not (isinstance(command, Checkpoint) and status.in_queue)


def _send(run: Run, command: Command) -> PendingCommand | Event:
    try:
        return submit(run, command)
    except UsageError:  # it would be the same for all
        raise
    except MarltuiError as error:
        message, iteration = f"{command}: {error}", run.status().iteration
        return Event(iteration=iteration, kind="refused", message=message)
