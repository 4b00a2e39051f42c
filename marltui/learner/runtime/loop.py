"""The learner's life: build or restore a trainer, then iterate, report and obey until the end."""

import gc
import traceback
from contextlib import ExitStack, closing
from functools import cache, partial

from marltui.config.checks.notices import notices
from marltui.config.commands import Kill, Pause, Resume, Stop
from marltui.config.composing.compose import amend
from marltui.config.composing.validation import validate
from marltui.errors import one_line
from marltui.learner.callbacks import CallbackError
from marltui.learner.checkpoints.transfer import Saved, initialise
from marltui.learner.code.imports import code_of
from marltui.learner.code.keeper import CodeKeeper
from marltui.learner.data.rehearsal import try_out
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.grouped import EnvCarryOver
from marltui.learner.machine import machine_notices
from marltui.learner.models.mixing import refuse_mixing
from marltui.learner.optim.non_finite import KeptComingError
from marltui.learner.placement import Placer
from marltui.learner.runtime import fallback
from marltui.learner.runtime.controls import Controls
from marltui.learner.runtime.executor import Executor
from marltui.learner.runtime.final import final_evaluation
from marltui.learner.runtime.recorder import Recorder
from marltui.learner.runtime.renderer import Renderer
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.runtime.supervisor_link import SupervisorLink
from marltui.learner.trainer import Trainer
from marltui.runs.control.lifecycle import (
    ApplyOnly,
    Ended,
    Released,
)
from marltui.runs.migrations.code import close_old_copies
from marltui.runs.run import Run
from marltui.runs.sources import find_source
from marltui.runs.state.audit import Audit
from marltui.runs.state.changes import Change, Steering
from marltui.runs.state.records import Ending, State

# How long a run that has finished waits for the episode that is being drawn.
LAST_EPISODE_SECONDS = 45


def train(run: Run, reporter: Reporter, supervisor: SupervisorLink) -> None:
    while True:
        placer = Placer(reporter.progress.machine, supervisor.beat)
        try:
            if _train_to_the_end(run, reporter, supervisor, placer):
                return
        except Exception as error:
            if not placer.falls_back(error):
                raise
            traceback.print_exc()
            reporter.publish(machine=placer.machine)
            reporter.event("notice", placer.notices[-1])
        gc.collect()  # the next learner needs this one's memory


def _train_to_the_end(
    run: Run, reporter: Reporter, supervisor: SupervisorLink, placer: Placer
) -> bool:
    """False if the audit has faulted the simulator, so that a new learner has to go back."""
    with ExitStack() as stack:
        learner = _Learner(run, reporter, supervisor, stack, placer)
        stack.callback(learner.trainer.close)
        try:
            phase = run.lifecycle().phase
            ending = learner.apply_only(phase) if isinstance(phase, ApplyOnly) else learner.train()
        finally:
            learner.outputs.close(while_waiting=supervisor.beat)
        has_finished = ending is not None and ending.state is State.FINISHED
        learner.renderer.close(LAST_EPISODE_SECONDS if has_finished else 0)
        reporter.publish(ending=ending)  # before closing, in case a simulator hangs in that
        return ending is not None


class _Learner:
    def __init__(
        self,
        run: Run,
        reporter: Reporter,
        supervisor: SupervisorLink,
        stack: ExitStack,
        placer: Placer,
    ) -> None:
        """Where the run was: at its newest checkpoint, with the changes that were made since."""
        self._run, self._reporter, self._supervisor = run, reporter, supervisor
        origin, self._damaged = run.checkpoints.newest_whole()
        since = reporter.progress.changes_since(origin)
        self._going_back = (audit := reporter.progress.audit or Audit()).going_back
        if self._going_back:
            origin, since = fallback.origin_of(run, audit), list(audit.at_once)
        # One that only applies changes leaves a resume to the learner that comes after it.
        resumes = reporter.progress.attempt > 1 and not isinstance(run.lifecycle().phase, ApplyOnly)
        requests = run.mailbox.pending() if resumes else []
        self._notices: list[str] = []
        self._resume = next((each for each in requests if isinstance(each.command, Resume)), None)
        if (resume := self._resume) is not None and resume.command != Resume():
            since.append(Change(iteration=0, command=resume.command, command_id=resume.id))

        # Overrides may name a device or a batch size, so the trainer is built with them.
        saved = origin.steering() if origin else Steering(config=run.launch_config(), changes=[])
        config = validate(saved.config)
        for change in since:
            if isinstance(change.command, Resume):
                config = amend(config.plain(), change.command.overrides, forking=True)
        placer.choose(config, has_left_its_kernel=bool(audit.difference))
        supervisor.beat()
        close_old_copies(run.code)
        mirror = stack.enter_context(code_of(run, changes := saved.changes + since))
        self._code = (
            stack.enter_context(closing(CodeKeeper(mirror, [run.code]))) if mirror else None
        )
        if origin is None or any(
            isinstance(each.command, Resume) and each.command.code for each in since
        ):
            self._notices = try_out(config)
            supervisor.beat()
        placer.time_the_choices()
        carry_over = EnvCarryOver(
            saved.agents or reporter.progress.agents,
            action_copies=saved.action_copies,
        )
        self.trainer = Trainer(
            config,
            placer.machine,
            run.path,
            carry_over,
            announce=lambda activity: reporter.publish(activity=activity),
            difference=audit.difference,
        )
        placer.place_replay(self.trainer)
        self._machine, self._notices = placer.machine, [*self._notices, *placer.notices]
        self.trainer.forecaster.refuse_the_hopeless(config)
        if origin is None and not reporter.progress.iteration:  # one that has trained may go on
            groups = (self.trainer.algorithms[name] for name in self.trainer.players.learners)
            refuse_mixing((x for each in groups for x in each.networks), self.trainer.randomness)
            supervisor.beat()
        self.trainer.retry_on_disk_full = reporter.disk.retry_on_disk_full
        self._recorder = Recorder(run, reporter, self.trainer)
        self._recorder.code, self._recorder.keeper = run.code.after(changes), self._code
        self.renderer = Renderer(run, self._recorder.steering, partial(reporter.event, "notice"))
        self.outputs = self._recorder.outputs
        self._executor = Executor(self.trainer, self._recorder, reporter)
        self._executor.safe_point = supervisor.beat
        if origin is not None:
            self._recorder.restore(origin)
            start = f"checkpoint {origin.id}"
        else:
            self._executor.check_curriculum()
            self._notices += (taken := self._take_first_weights())
            start = "another run's weights" if taken else "scratch"
        self._executor.redo(since)
        self._restored = origin
        self._origin = start + self._recorder.afresh

    def _take_first_weights(self) -> list[str]:
        """Returns words for what `init_from` gave each group."""
        trainer, read = self.trainer, cache(lambda x: Saved.read(find_source(x, self._run.path)))
        return [
            initialise(trainer.algorithms[name], trainer.config, read(reference), reference)
            for name in trainer.players.learners
            if (reference := trainer.config.for_group(name).init_from)
        ]

    def apply_only(self, phase: ApplyOnly) -> Ending:
        """Change a run that has ended or let go of its learner, and leave it so."""
        self._set_damage_aside()
        if self._going_back:
            fallback.arrive(self._recorder, self._reporter)
        elif self._restored is not None and isinstance(phase.fallback, Ended):
            self._recorder.keep_history(self._restored)
        pending = self._run.mailbox.pending()
        requests = [x for x in pending if not isinstance(x.command, Kill | Stop | Pause | Resume)]
        applied = [request for request in requests if self._executor.execute(request)]
        if not applied and isinstance(phase.fallback, Ended):
            return phase.fallback.ending
        if self._recorder.changes != self._saved_changes():
            self._recorder.checkpoint("stop")
        if isinstance(phase.fallback, Ended):
            return self._recorder.ending_after_changes(phase.fallback.ending) or self._stopped()
        return Ending(state=State.PAUSED) if phase.fallback == Released() else self._stopped()

    def train(self) -> Ending | None:
        """None if the audit has found a difference."""
        self._announce()
        try:
            self.trainer.start()
            ending = self._train()
        except CallbackError:
            self._reporter.event("checkpoint", f"saved {self._recorder.checkpoint('stop')}")
            raise
        except DifferenceError as error:
            iteration = self._reporter.progress.iteration + 1
            fallback.abandon(error, iteration, self._recorder, self._reporter)
            return None
        if ending.state in (State.FINISHED, State.STOPPED):
            self.trainer.callbacks.ended = True
            self.trainer.callbacks.call("on_end")
        return ending

    def _train(self) -> Ending:
        trainer, recorder, reporter = self.trainer, self._recorder, self._reporter
        controls = Controls(self._run.mailbox, reporter, self._supervisor)
        self._executor.safe_point = controls.safe_point
        while True:
            trainer.callbacks.raise_any_failure()
            self._executor.follow_schedule()
            if trainer.iterations_left:
                self._executor.follow_advice()
            if self._executor.follow_callbacks() and trainer.iterations_left:
                recorder.checkpoint("stop")
                return self._stopped()
            for request in controls.between_iterations():
                # The supervisor answers these two, once the learner's memory is free.
                if isinstance(request.command, Stop):
                    recorder.checkpoint("stop")
                    return self._stopped()
                if isinstance(request.command, Pause):
                    recorder.checkpoint("pause")
                    return Ending(state=State.PAUSED)
                self._executor.execute(request)

            if not trainer.iterations_left:
                reporter.event("checkpoint", f"saved {(saved := recorder.checkpoint('finish'))}")
                self._evaluate_finally(saved, controls)
                return Ending(state=State.FINISHED)
            if cause := self._supervisor.reason_to_stop():
                saved = recorder.checkpoint("stop")
                reporter.event("checkpoint", f"{cause}: saved {saved}")
                return self._supervisor.ending(saved)
            self._iterate(controls)

    def _evaluate_finally(self, checkpoint: str, controls: Controls) -> None:
        """The training is whole and saved, whatever goes wrong here."""
        reporter, final = self._reporter, None
        reporter.publish(activity="playing its final evaluation")
        try:
            final = final_evaluation(self.trainer, checkpoint, controls.safe_point, controls.clock)
        except Exception as error:
            traceback.print_exc()
            reporter.event("notice", f"The final evaluation failed. {one_line(error)}")
        reporter.publish(activity=None, final=final)

    def _iterate(self, controls: Controls) -> None:
        trainer, recorder = self.trainer, self._recorder
        try:
            recorder.record(trainer.iterate(controls.safe_point, controls.clock))
        except KeptComingError:
            recorder.record_giving_up()
            raise
        for notice in self._opened_files():
            self._reporter.event("notice", notice)
        trainer.check_finite()  # after recording, so that the charts show what went wrong
        if trainer.observers.evaluation.is_due:
            self.renderer.render(trainer)
        # Weights that have just given a NaN must not push out the last good checkpoint.
        if trainer.iterations_left and not trainer.incidents.latest:
            recorder.checkpoint_if_due()

    def _announce(self) -> None:
        """Only now is anything written, so that a start that fails leaves no trace."""
        reporter = self._reporter
        self._set_damage_aside()
        self._recorder.branch()
        if self._going_back:
            fallback.arrive(self._recorder, reporter)
        elif self.trainer.config.compiles_env:
            fallback.begin_audit(self._recorder, reporter, self._restored)
        self._recorder.publish_steering()
        reporter.event("started", f"training on {self._machine.train_devices}, from {self._origin}")
        said = {event.message for event in self._run.events.read() if event.kind == "notice"}
        own = [
            *machine_notices(self.trainer.config),
            *self._notices,
            *self._opened_files(),
            *self.trainer.notices,
            *self._recorder.overfull,
        ]
        self.trainer.notices.clear()
        for notice in dict.fromkeys([*notices(self.trainer.config), *own]):
            if notice not in said:
                reporter.event("notice", notice)
        paused = reporter.progress.paused and self._resume is None
        reporter.publish(ready=True, paused=paused, machine=self._machine)
        if self._resume is not None:
            reporter.answer(self._resume, f"running from {self._origin}")

    def _opened_files(self) -> list[str]:
        return self._reporter.write(self._code.keep_opened) if self._code else []

    def _set_damage_aside(self) -> None:
        for file in self._damaged:
            damage = f"{file.name} of checkpoint {file.parent.name} is damaged"
            self._reporter.event("notice", f"{damage}, so the run goes on from {self._origin}.")
            self._run.checkpoints.set_aside(file)
        for loss in self._recorder.checkpointer.losses:
            self._reporter.event("notice", loss)

    def _stopped(self) -> Ending:
        return Ending(state=State.STOPPED if self.trainer.iterations_left else State.FINISHED)

    def _saved_changes(self) -> list[Change]:
        newest = self._run.checkpoints.newest()
        return newest.steering().changes if newest else []
