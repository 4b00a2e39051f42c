"""The learner's life under `exec`: start the command, record its reports, and pass commands on."""

import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Set, Stop
from marltui.errors import MarltuiError, one_line, suggest
from marltui.learner.external.journal import TRAINERS_FOLDER, Journal
from marltui.learner.external.process import POLL_SECONDS, UserProcess
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.runtime.supervisor_link import SupervisorLink
from marltui.runs.changes import Change
from marltui.runs.checkpoints import Reason
from marltui.runs.files import size_of
from marltui.runs.lifecycle import ApplyOnly, Released
from marltui.runs.log import last_words
from marltui.runs.mailbox import CommandRequest
from marltui.runs.records import Ending, State
from marltui.runs.run import Run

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
        self.child = UserProcess(manifest.command or [], manifest.working_directory, restored)
        self.journal = Journal(run, reporter, origin)
        reporter.event("started", f"running your command, from {start}")
        self._log_start, self._clock = size_of(run.log_path), time.monotonic()
        self._measured = self._published = 0.0
        self._leaving: Ending | None = None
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
            elif not (child.is_tracked and self.journal.iteration):
                self._without_iterations()
        if self._leaving is None:
            return self._ending_of(child.process.returncode)
        with suppress(subprocess.TimeoutExpired):  # the supervisor kills whatever is left
            child.process.wait(SECONDS_TO_EXIT)
        return self._leaving

    def _keep_up(self) -> None:
        self._supervisor.beat()
        if (now := time.monotonic()) - self._measured > MEASURE_SECONDS:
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
            external.settings |= declared
            for change in journal.changes:  # from before a restart
                values = change.command.values if isinstance(change.command, Set) else {}
                with suppress(MarltuiError):
                    self._set({key: x for key, x in values.items() if key in declared})
        if "metrics" in message:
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
            self._keep_up()
            time.sleep(POLL_SECONDS)

    def _without_iterations(self) -> None:
        """It can only be ended. What needs a call of `track` waits, once there has been one."""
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
        """None for what the supervisor answers."""
        command, takes = request.command, self.journal.external.takes
        needed = "checkpoint" if command == Pause(release=True) else command.name
        if needed in _NEEDS and needed not in takes:
            raise MarltuiError(
                f"The command can't do that, since it hasn't called {_NEEDS[needed]}."
            )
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
            self._order(set=values)
            settings |= values

    def _save(self, reason: Reason, command_id: str | None = None) -> str:
        def save(folder: Path) -> None:
            self._order(checkpoint=str(folder))

        try:
            return self.journal.checkpoint(save, reason, command_id)
        except OSError as error:
            raise MarltuiError(one_line(error)) from error

    def _save_or_say(self, reason: Reason) -> str | None:
        try:
            self._reporter.event("checkpoint", f"saved {(saved := self._save(reason))}")
        except MarltuiError as error:
            self._reporter.event("notice", f"A checkpoint couldn't be saved. {error}")
            return None
        return saved

    def _order(self, **order: Any) -> None:
        self.child.send(**order)
        while (reply := self.child.receive()) is None or "error" not in reply:
            self._supervisor.beat()
            if reply is not None:  # its own function has called `track`
                self.child.send(go=True)
            elif not self.child.is_tracked:
                raise MarltuiError("The command ended in the middle of it.")
        if reply["error"]:
            raise MarltuiError(f"Its function failed with {reply['error']}.")

    def _ending_of(self, status: int) -> Ending:
        """Only one that has a checkpoint is started again by itself."""
        if status == 0:
            return Ending(state=State.FINISHED)
        if status == -signal.SIGTERM and self._supervisor.reason_to_stop():
            return Ending(state=State.STOPPED)
        if status > 0:
            words = last_words(self._run.log_path, self._log_start)
            error = f"The command exited with status {status}.{words}"
            return Ending(state=State.FAILED, error=error)
        error = f"The command was killed by {signal.strsignal(-status)} (signal {-status})."
        return Ending(
            state=State.FAILED, error=error, may_pass=bool(self._run.checkpoints.newest())
        )
