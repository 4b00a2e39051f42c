"""The supervisor's life: keep a learner going, show that the run lives, and record its end."""

import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from marltui import formatting
from marltui.config.commands import Kill, Pause, Resume, Stop
from marltui.config.limits import PATIENCE_AT_START, PATIENCE_BEFORE_RESTART
from marltui.errors import MarltuiError
from marltui.hardware.readings import READINGS, Sensor
from marltui.notifications import notify, notify_of_end
from marltui.runs.control.disk_full import is_disk_full
from marltui.runs.control.lifecycle import ApplyOnly, Ended, Phase, Released, Supervised, Training
from marltui.runs.control.mailbox import CommandRequest
from marltui.runs.control.status import HEARTBEAT_SECONDS
from marltui.runs.history.events import EventKind
from marltui.runs.history.log import trim_log
from marltui.runs.recovery import recover
from marltui.runs.run import Run
from marltui.runs.state.records import Ending, Progress, State
from marltui.runs.storage.files import write_record
from marltui.supervisor.attempt import Attempt
from marltui.supervisor.provenance import record_provenance

POLL_SECONDS = 0.2
SECONDS_TO_EXIT = 15
SECONDS_BETWEEN_TRIMS = 60
MOST_RESTARTS = 5
FIRST_DELAY_SECONDS = 0.5
STOPPED = Ending(state=State.STOPPED)


class Supervisor:
    def __init__(self, run: Run, lock: int) -> None:
        self._run, self._lock, self._lifecycle = run, lock, run.lifecycle()
        self._restarts, self._sensor = Restarts(run.progress()), Sensor(run.path)
        self._stall_seconds = run.config()["launcher"]["stall_seconds"]
        self._is_external = bool(run.manifest().command)
        self._attempt: Attempt | None = None
        self._events, self._told = run.events.tail(from_now=True), set[object]()
        self._told_to_stop = self._has_trained = False
        self._trim_from = 0.0
        for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(each, self._pass_on_signal)

    def supervise(self) -> None:
        with suppress(OSError):
            self._run.upgrade()
        while (ending := self._after(self._watch_a_learner())) is None:
            self._update(attempt=self._lifecycle.attempt + 1, insist=True)
        self._end(ending)

    @property
    def _learner(self) -> Training | ApplyOnly:
        phase = self._lifecycle.phase
        assert isinstance(phase, Training | ApplyOnly), phase
        return phase

    def _watch_a_learner(self) -> Ending:
        run, first = self._run, self._attempt is None
        self._attempt = attempt = Attempt(run, self._lock)
        self._update(replace(self._learner, learner_pid=attempt.pid))
        if self._told_to_stop:  # while there was no learner to tell
            attempt.terminate()
        if first and isinstance(self._learner, Training):
            with suppress(OSError, MarltuiError):
                if changes := record_provenance(run):
                    self._say("notice", changes)
        verdict = None
        while not attempt.exits_within(POLL_SECONDS):
            if any(isinstance(request.command, Kill) for request in self._look()):
                verdict = STOPPED
            self._tell_of_findings()
            if verdict := verdict or self._check_pulse(attempt):
                attempt.kill()
        run.disk_full.end()
        run.disk_full.give_up_reserve()

        progress = run.progress()
        reported = progress.attempt == self._lifecycle.attempt
        trained = reported and progress.ready
        self._has_trained |= trained
        fallback = None if trained else self._learner.fallback
        self._update(replace(self._learner, fallback=fallback, learner_pid=None, stalled=None))
        with suppress(OSError):
            recover(run)
        return (reported and progress.ending) or verdict or attempt.ending_without_a_word()

    def _tell_of_findings(self) -> None:
        """Tell of each grave finding once, however often it clears and comes back."""
        with suppress(OSError):
            for event in self._events.read():
                details = event.details or {}
                is_grave = event.kind == "finding" and details.get("severity") == "error"
                identity = details.get("rule"), details.get("group")
                if is_grave and identity not in self._told:
                    self._told.add(identity)
                    self._notify(State.RUNNING, f"{self._run.id}: {event.message}")

    def _notify(self, state: State, message: str) -> None:
        with suppress(OSError, MarltuiError):
            if self._run.sweep() is None:
                notify(self._run.id, state, message, self._run)

    def _check_pulse(self, attempt: Attempt) -> Ending | None:
        """Mark a silent learner as stalled. Returns an ending once it has hung for too long."""
        silence, patience = attempt.silence(), self._stall_seconds
        if silence > min(patience, SECONDS_TO_EXIT):
            with suppress(OSError, MarltuiError):
                progress = self._run.progress()
                reported = progress.attempt == self._lifecycle.attempt
                if reported and progress.ending:  # it has said all, and hangs on the way out
                    return progress.ending
                patience *= 1 if reported and progress.ready else PATIENCE_AT_START
        if silence <= patience:
            if self._learner.stalled:
                self._update(replace(self._learner, stalled=None))
                self._say("notice", "The learner is getting on again.")
            return None
        span = formatting.duration(silence)
        words = f"The learner has hung for over {span}. Its stack is in the log."
        if self._is_external:
            words = f"The command has fallen silent, and is {span} overdue."
        if not self._learner.stalled:
            if not self._is_external:
                attempt.dump_stack()
            heard = "`stop` and `kill`" if self._is_external else "`kill`"
            told = f"{words} Commands other than {heard} have to wait for it."
            self._say("stalled", told)
            self._update(replace(self._learner, stalled=told))
            self._notify(State.STALLED, f"{self._run.id} has stalled. {words}")
        # Under `exec` the learner decides that, since it sees whether the command is busy.
        too_long = silence > PATIENCE_BEFORE_RESTART * patience and not self._is_external
        return Ending(state=State.FAILED, error=words, may_pass=True) if too_long else None

    def _after(self, ending: Ending) -> Ending | None:
        """How the run ends, or None once there should be another learner."""
        # A first learner that can't even start is left to the launch, which is waiting for it.
        if ending.may_pass and (self._has_trained or self._lifecycle.attempt > 1):
            if (delay := self._restarts.delay(self._run.progress())) is not None:
                return self._back_off(ending, delay)
            futile = f"It was restarted {MOST_RESTARTS} times without getting further."
            ending = Ending(state=State.FAILED, error=f"{ending.error} {futile}")
        if ending.error and self._learner.fallback == Released():  # it couldn't start
            self._answer_all(ending.error)
            return self._rest()
        return self._rest() if ending.state is State.PAUSED else ending

    def _back_off(self, ending: Ending, delay: float) -> Ending | None:
        count = f"{self._restarts.in_a_row} of {MOST_RESTARTS}"
        self._say("restarting", f"{ending.error} Restart {count}, in {delay:g} s.")
        self._update(replace(self._learner, restarted=True))
        deadline = time.monotonic() + delay
        for requests in self._wait():
            if any(isinstance(request.command, Kill) for request in requests):
                break
            if time.monotonic() > deadline:
                return None
        return STOPPED

    def _rest(self) -> Ending | None:
        """Wait with no learner, until a command needs one or ends the run."""
        self._update(Released(), insist=True)
        for requests in self._wait():
            for request in requests:
                if isinstance(request.command, Kill | Stop):
                    return STOPPED
                if not isinstance(request.command, Pause):
                    kind = Training if isinstance(request.command, Resume) else ApplyOnly
                    self._update(kind(fallback=Released()))
                    return None
                self._answer(request, f"released; saved {self._run.progress().checkpoint}")
        return STOPPED

    def _end(self, ending: Ending) -> None:
        run, phase = self._run, self._lifecycle.phase
        killed = any(isinstance(request.command, Kill) for request in self._look())
        applied = isinstance(phase, ApplyOnly) and not (ending.error or killed)
        fallback = phase.fallback if isinstance(phase, Supervised) and not applied else None
        earlier = fallback if isinstance(fallback, Ended) else None
        for request in self._look():
            if isinstance(request.command, Kill):
                self._answer(request, "ended without a checkpoint")
            elif isinstance(request.command, Stop) and not (ending.error or killed):
                saved = run.progress().checkpoint
                self._answer(request, f"saved {saved}" if saved else "ended without a checkpoint")
        self._answer_all(ending.error or f"the run {ending.state} first")
        if earlier is None and not isinstance(phase, ApplyOnly):
            kinds: dict[State, EventKind] = {State.FINISHED: "finished", State.STOPPED: "stopped"}
            message = ending.error or f"after iteration {run.progress().iteration}"
            self._say(kinds.get(ending.state, "failed"), message)
        # Last, so that whoever sees the run ended also finds its answers.
        self._update(earlier or Ended(ending), insist=True)
        # A first learner that can't start is reported by the launch.
        unwatched = self._has_trained or self._lifecycle.attempt > 1
        if unwatched and not isinstance(phase, ApplyOnly) and earlier is None:
            with suppress(OSError, MarltuiError):
                notify_of_end(run)

    def _wait(self) -> Iterator[list[CommandRequest]]:
        while not self._told_to_stop:
            yield self._look()
            time.sleep(POLL_SECONDS)

    def _look(self) -> list[CommandRequest]:
        """Return the pending commands. Also keep up the heartbeat, and trim the log."""
        with suppress(OSError, MarltuiError):  # a file server's hiccup mustn't end the run
            if abs(time.time() - self._lifecycle.heartbeat) > HEARTBEAT_SECONDS:
                self._update()
                if isinstance(phase := self._lifecycle.phase, Supervised) and phase.learner_pid:
                    readings = self._sensor.read(phase.learner_pid)  # for viewers on other hosts
                    write_record(self._run.path / READINGS, readings)
        try:
            if time.monotonic() >= self._trim_from:
                trim_log(self._run.log_path)
        except OSError:  # each try takes a while, and what room is left on the disk
            self._trim_from = time.monotonic() + SECONDS_BETWEEN_TRIMS
        with suppress(OSError):
            return self._run.mailbox.pending()
        return []

    def _update(self, phase: Phase | None = None, *, insist: bool = False, **changes: Any) -> None:
        """With `insist`, waits for room on the disk. Otherwise the next heartbeat makes up."""
        self._give_way_to_a_successor()
        self._lifecycle = self._lifecycle.to(phase or self._lifecycle.phase, **changes)
        while True:
            try:
                return self._run.write_lifecycle(self._lifecycle)
            except OSError as error:
                if not (insist and is_disk_full(error)) or self._told_to_stop:
                    return None
            time.sleep(1)

    def _give_way_to_a_successor(self) -> None:
        """Where locks don't reach across hosts, a run that looked lost may have been resumed."""
        with suppress(OSError, MarltuiError):
            if self._run.lifecycle().owner != self._lifecycle.owner:
                if self._attempt is not None:
                    self._attempt.kill()
                raise SystemExit("Another supervisor has taken this run over.")

    def _say(self, kind: EventKind, message: str) -> None:
        with suppress(OSError):
            self._run.say(kind, message)

    def _answer(self, request: CommandRequest, message: str) -> None:
        with suppress(OSError):
            self._run.mailbox.answer(request, self._run.progress().iteration, message, applied=True)

    def _answer_all(self, reason: str) -> None:
        with suppress(OSError):
            self._run.mailbox.refuse_all(self._run.progress().iteration, reason)

    def _pass_on_signal(self, number: int, _frame: object) -> None:
        self._told_to_stop = True
        if self._attempt is not None:
            self._attempt.terminate()


class Restarts:
    """Whether a learner that died is started again, and how soon."""

    def __init__(self, progress: Progress) -> None:
        self.in_a_row = 0
        self._furthest, self._checkpoint = progress.saved_iteration, progress.checkpoint

    def delay(self, progress: Progress) -> float | None:
        """Returns None to give up. Going over the same iterations again is no progress."""
        if progress.iteration > self._furthest or progress.checkpoint != self._checkpoint:
            self.in_a_row = 0
        self._furthest = max(self._furthest, progress.iteration)
        self._checkpoint = progress.checkpoint
        if self.in_a_row == MOST_RESTARTS:
            return None
        self.in_a_row += 1
        return FIRST_DELAY_SECONDS * 2.0 ** (self.in_a_row - 1)
