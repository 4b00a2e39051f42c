"""The learner's life: build or restore a trainer, then iterate, report and obey until the end."""

from collections.abc import Callable
from contextlib import closing

from marltui.config.compose import amend
from marltui.config.notices import notices
from marltui.config.validation import validate
from marltui.learner.controls import Controls
from marltui.learner.incidents import KeptComingError
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.recorder import Recorder
from marltui.learner.reporter import Reporter
from marltui.learner.steering import Steerer
from marltui.learner.trainer import Trainer
from marltui.learner.user_code import allow_imports_from
from marltui.runs.changes import Change
from marltui.runs.commands import Kill, Resume, Stop
from marltui.runs.records import Ending, State
from marltui.runs.run import Run


def train(run: Run, reporter: Reporter, shutdown: Callable[[], str | None]) -> Ending:
    learner = _Learner(run, reporter)
    with closing(learner.trainer):
        if run.lifecycle().errand:
            return learner.run_errand()
        return Ending(state=learner.train(shutdown))


class _Learner:
    def __init__(self, run: Run, reporter: Reporter) -> None:
        """Where the run was: at its newest checkpoint, with the changes that were made since."""
        self._run, self._reporter = run, reporter
        allow_imports_from(run.manifest().working_directory)
        origin = run.checkpoints.newest()
        steering = origin and origin.steering()
        since = reporter.progress.changes[len(steering.changes) if steering else 0 :]
        letters = run.mailbox.pending() if reporter.progress.attempt > 1 else []
        self._resume = next((each for each in letters if isinstance(each.command, Resume)), None)
        if self._resume is not None and self._resume.command != Resume():
            since.append(Change(iteration=0, command=self._resume.command))

        # Overrides may name a device or a batch size, so the trainer is built with them.
        config = validate(steering.config if steering else run.launch_config())
        for change in since:
            if isinstance(change.command, Resume):
                config = amend(config.plain(), change.command.overrides, forking=True)
        self._machine = choose_machine(config, earlier=reporter.progress.machine)
        configure_torch(self._machine)
        self.trainer = Trainer(config, self._machine, scratch=run.path)
        self._recorder = Recorder(run, reporter, self.trainer)
        self._steerer = Steerer(self.trainer, self._recorder, reporter)
        if origin is not None:
            self._recorder.restore(origin, *self._recorder.read(origin))
        self._steerer.redo(since)
        self._origin = (f"checkpoint {origin.id}" if origin else "scratch") + self._recorder.afresh

    def run_errand(self) -> Ending:
        """Change a run that has ended, and leave it ended."""
        letters = [each for each in self._run.mailbox.pending() if each.command != Kill()]
        applied = [letter for letter in letters if self._steerer.obey(letter)]
        if not applied and (earlier := self._run.lifecycle().earlier_ending) is not None:
            return earlier
        if self._recorder.changes != self._saved_changes():
            self._recorder.checkpoint("stop")
        return Ending(state=State.STOPPED if self.trainer.iterations_left else State.FINISHED)

    def train(self, shutdown: Callable[[], str | None]) -> State:
        trainer, recorder, reporter = self.trainer, self._recorder, self._reporter
        self._announce()
        controls = Controls(self._run.mailbox, reporter, shutdown)
        self._steerer.safe_point = controls.safe_point
        while True:
            self._steerer.follow_schedule()
            for letter in controls.between_iterations():
                if isinstance(letter.command, Stop):
                    reporter.answer(letter, f"saved {recorder.checkpoint('stop')}")
                    return State.STOPPED if trainer.iterations_left else State.FINISHED
                self._steerer.obey(letter)

            if not trainer.iterations_left:
                reporter.event("checkpoint", f"saved {recorder.checkpoint('finish')}")
                return State.FINISHED
            if cause := shutdown():
                reporter.event("checkpoint", f"{cause}: saved {recorder.checkpoint('stop')}")
                return State.STOPPED

            try:
                recorder.record(trainer.iterate(controls.safe_point, controls.clock))
            except KeptComingError:
                recorder.record_giving_up()
                raise
            trainer.check_finite()  # after recording, so that the charts show what went wrong
            if trainer.iterations_left and trainer.passed(trainer.experiment.checkpoint_interval):
                reporter.event("checkpoint", f"saved {recorder.checkpoint('interval')}")

    def _announce(self) -> None:
        """Only now is anything written, so that a start that fails leaves no trace."""
        reporter = self._reporter
        self._recorder.branch()
        self._recorder.publish_steering()
        reporter.event("started", f"training on {self._machine.train_device}, from {self._origin}")
        said = {event.message for event in self._run.events.read() if event.kind == "notice"}
        for notice in (*notices(self.trainer.config), *self._recorder.overfull):
            if notice not in said:
                reporter.event("notice", notice)
        reporter.publish(ready=True, machine=self._machine)
        if self._resume is not None:
            reporter.answer(self._resume, f"running from {self._origin}")

    def _saved_changes(self) -> list[Change]:
        newest = self._run.checkpoints.newest()
        return newest.steering().changes if newest else []
