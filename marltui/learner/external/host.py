"""The learner's life under `exec`: start the command, record its reports, and pass commands on."""

import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Set, Stop
from marltui.config.limits import PATIENCE_BEFORE_RESTART
from marltui.config.secrets import with_trainers_secrets_hidden
from marltui.errors import MarltuiError, one_line, suggest
from marltui.formatting import duration
from marltui.hardware.host import family_cpu_seconds
from marltui.learner.external.journal import TRAINERS_FOLDER, Journal
from marltui.learner.external.pace import Pace
from marltui.learner.external.process import POLL_SECONDS, UserProcess
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.runtime.supervisor_link import SupervisorLink
from marltui.runs.control.lifecycle import ApplyOnly, Released
from marltui.runs.control.mailbox import CommandRequest
from marltui.runs.history.log import last_words
from marltui.runs.run import Run
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import Reason
from marltui.runs.state.records import Ending, State
from marltui.runs.storage.files import size_of
from marltui.vault import reveal

MEASURE_SECONDS = 3
# A plain loop may log thousands of times a second.
PUBLISH_SECONDS = 0.2
SECONDS_TO_EXIT = 10
_NEEDS = {"pause": "track.log", "checkpoint": "track.on_checkpoint", "set": "track.setting"}


def train(run: Run, reporter: Reporter, supervisor: SupervisorLink) -> None:
    if isinstance(phase := run.lifecycle().phase, ApplyOnly):
        run.mailbox.refuse_all(reporter.progress.iteration, "its command isn't running")
        released = phase.fallback == Released()
        reporter.publish(ending=Ending(state=State.PAUSED if released else State.STOPPED))
        return
    host = _Host(run, reporter, supervisor)
    with closing(host.child):
        ending = host.serve()
    host.journal.external.pids = []
    host.journal.publish(ending=ending)


class _Host:
    def __init__(self, run: Run, reporter: Reporter, supervisor: SupervisorLink) -> None:
        self._run, self._reporter, self._supervisor = run, reporter, supervisor
        manifest, (origin, damaged) = run.manifest(), run.checkpoints.newest_whole()
        for file in damaged:
            run.checkpoints.set_aside(file)
        restored = origin.path.resolve() / TRAINERS_FOLDER if origin else None
        start = f"checkpoint {origin.id}" if origin else "scratch"
        self._log_start = size_of(run.log_path)  # before the command, which may fail at once
        self.child = UserProcess(manifest.command or [], manifest.working_directory, restored)
        self.journal = Journal(run, reporter, origin)
        reporter.event("started", f"running your command, from {start}")
        self._clock = time.monotonic()
        self._measured = self._published = 0.0
        self._leaving: Ending | None = None
        self._pace, self._patience = Pace(), run.config()["launcher"]["stall_seconds"]
        self._saved_at_exit: str | None = None
        self.journal.publish(ready=True)
        for request in run.mailbox.pending():
            if isinstance(request.command, Resume):
                reporter.publish(paused=False)
                reporter.answer(request, f"running from {start}")

    def serve(self) -> Ending:
        child = self.child
        while child.process.poll() is None and self._leaving is None:
            self._keep_up()
            if (message := child.receive()) is not None:
                self._hear(message)
                child.send(**{"stop" if self._leaving else "go": True})
                self._pace.was_held()
            elif self._hangs_for_good():
                words = f"The command has been silent and idle for {duration(self._pace.idle)}."
                return Ending(state=State.FAILED, error=words, may_pass=True)
            elif self._pace.overdue > self._patience or not self._has_logged():
                self._without_iterations()
        if self._leaving is None:
            child.output.finish()
            self.journal.settle(self._saved_at_exit, is_sound=child.process.returncode == 0)
            return self._ending_of(child.process.returncode)
        with suppress(subprocess.TimeoutExpired):  # the supervisor kills whatever is left
            child.process.wait(SECONDS_TO_EXIT)
            child.output.finish()
        return self._leaving

    def _has_logged(self) -> bool:
        return self.child.is_tracked and self.journal.iteration > 0

    def _hangs_for_good(self) -> bool:
        """A busy command may be in a long evaluation, and one with no checkpoint would lose all."""
        too_long = self._pace.idle > PATIENCE_BEFORE_RESTART * self._patience
        return too_long and self._run.checkpoints.newest() is not None

    def _keep_up(self) -> None:
        while self.child.output.bursts:
            self._pace.printed(self.child.output.bursts.pop(0))
        if not self._pace.overdue:  # otherwise the supervisor finds it stalled, in its own time
            self._supervisor.beat()
        if (now := time.monotonic()) - self._measured > MEASURE_SECONDS:
            self._pace.used(family_cpu_seconds(self.child.process.pid))
            self.journal.measure(self.child.process.pid)
            self._measured, self._published = now, 0.0
        stale = self.journal.iteration != self._reporter.progress.iteration or not self._published
        if stale and now - self._published > PUBLISH_SECONDS:
            self.journal.publish()
            self._published = now

    def _hear(self, message: dict[str, Any]) -> None:
        journal, external = self.journal, self.journal.external
        shown = {"pause": True, "checkpoint": "saves" in message, "set": "settings" in message}
        if new := [name for name, flag in shown.items() if flag and name not in external.takes]:
            external.takes, self._published = [*external.takes, *new], 0.0
        if "about" in message:
            journal.describe(message["about"])
        if declared := message.get("settings"):
            external.settings |= with_trainers_secrets_hidden(declared)
            for change in journal.changes:  # from before a restart
                values = change.command.values if isinstance(change.command, Set) else {}
                with suppress(MarltuiError):
                    self._set({key: x for key, x in values.items() if key in declared})
        is_unsaved = journal.iteration > self._reporter.progress.saved_iteration
        if "exits" in message and is_unsaved:
            self._saved_at_exit = self._save_or_say("finish", prunes=False)
        if "metrics" in message:
            self._pace.ended_iteration()
            journal.record(message["metrics"], message["frames"], time.monotonic() - self._clock)
            self._between_iterations()
            self._clock = time.monotonic()

    def _between_iterations(self) -> None:
        saves = "checkpoint" in self.journal.external.takes
        last = self.journal.iteration == self.journal.total_iterations
        if saves and (last or self.journal.checkpoint_is_due):
            self._save_or_say("finish" if last else "interval")
        while self._leaving is None:
            for request in self._run.mailbox.pending():
                self._answer(request)
            if self._leaving is None and self._supervisor.reason_to_stop():
                saved = self._save_or_say("stop") if saves else None
                self._leaving = self._supervisor.ending(saved or "nothing")
            if not self._reporter.progress.paused or self.child.process.poll() is not None:
                return
            self._pace.was_held()
            self._keep_up()
            time.sleep(POLL_SECONDS)

    def _without_iterations(self) -> None:
        """A command that isn't logging can only be ended. If it is tracked, other requests wait."""
        stopping = self._supervisor.reason_to_stop()
        for request in self._run.mailbox.pending():
            if isinstance(request.command, Stop):
                stopping = "stop"
            elif not self.child.is_tracked:
                self._answer(request)
        if stopping:
            self.child.process.terminate()
            self._leaving = self._supervisor.ending("nothing")

    def _answer(self, request: CommandRequest) -> None:
        if self._leaving is not None:
            return
        self.journal.publish()
        try:
            if (outcome := self._carry_out(request)) is not None:
                self._reporter.answer(request, outcome)
        except MarltuiError as error:
            self._reporter.answer(request, one_line(error), applied=False)

    def _carry_out(self, request: CommandRequest) -> str | None:
        """Returns the answer, or None for a request that the supervisor answers."""
        command, takes = request.command, self.journal.external.takes
        needed = "checkpoint" if command == Pause(release=True) else command.name
        if needed in _NEEDS and needed not in takes:
            call = _NEEDS[needed]
            raise MarltuiError(f"The command can't do that, since it hasn't called {call}.")
        match command:
            case Pause(release=False) | Resume(overrides=[]):
                self._reporter.publish(paused=(paused := isinstance(command, Pause)))
                return "paused" if paused else "running"
            case Checkpoint():
                return f"saved {self._save('manual', request.id)}"
            case Set():
                self._set(command.values)
                change = Change(iteration=self.journal.iteration, command=command)
                self.journal.changes.append(change)
                self.journal.publish()
                return "changed"
            case Pause():
                self._save("pause")
                self._leaving = Ending(state=State.PAUSED)
            case Stop():
                if "checkpoint" in takes:
                    self._save("stop")
                self._leaving = Ending(state=State.STOPPED)
            case Kill():
                self._supervisor.end_if_orphaned()
            case _:
                raise MarltuiError("A trainer of your own can't do that.")
        return None

    def _set(self, values: dict[str, Any]) -> None:
        settings = self.journal.external.settings
        for key, value in values.items():
            if key not in settings:
                raise MarltuiError(f"It has no live setting {key}. {suggest(key, settings)}")
            kinds = {type(settings[key]), type(value)}
            if len(kinds) > 1 and kinds != {int, float} and settings[key] is not None:
                raise MarltuiError(f"{key} is now {settings[key]!r}, and {value!r} is unlike that.")
        if values:
            self._order(set=reveal(values))
            settings |= values

    def _save(self, reason: Reason, command_id: str | None = None, prunes: bool = True) -> str:
        def save(folder: Path) -> None:
            self._order(checkpoint=str(folder))

        try:
            return self.journal.checkpoint(save, reason, command_id, prunes)
        except OSError as error:
            raise MarltuiError(one_line(error)) from error

    def _save_or_say(self, reason: Reason, prunes: bool = True) -> str | None:
        try:
            saved = self._save(reason, prunes=prunes)
        except MarltuiError as error:
            self._reporter.event("notice", f"A checkpoint couldn't be saved. {error}")
            return None
        self._reporter.event("checkpoint", f"saved {saved}")
        return saved

    def _order(self, **order: Any) -> None:
        self.child.send(**order)
        while (reply := self.child.receive()) is None or "error" not in reply:
            self._keep_up()
            if self._hangs_for_good():
                self.child.process.kill()
            if reply is not None:  # its own function has called `track`
                self.child.send(go=True)
            elif not self.child.is_tracked:
                raise MarltuiError("The command ended in the middle of it.")
        self._pace.was_held()
        if reply["error"]:
            raise MarltuiError(f"Its function failed with {reply['error']}.")

    def _ending_of(self, status: int) -> Ending:
        """A command is started again by itself only if it has a checkpoint."""
        if status == 0:
            return Ending(state=State.FINISHED)
        if status == -signal.SIGTERM and self._supervisor.reason_to_stop():
            return Ending(state=State.STOPPED)
        if status > 0:
            words = last_words(self._run.log_path, self._log_start)
            error = f"The command exited with status {status}.{words}"
            return Ending(state=State.FAILED, error=error)
        error = f"The command was killed by {signal.strsignal(-status)} (signal {-status})."
        has_checkpoint = self._run.checkpoints.newest() is not None
        return Ending(state=State.FAILED, error=error, may_pass=has_checkpoint)
