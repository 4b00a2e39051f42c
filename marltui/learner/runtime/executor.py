"""A run's changes in order: commands, the schedule, and undoing them by going back."""

import traceback
from collections.abc import Callable

from marltui.config.commands import Checkpoint, Resume, Rollback, Set, Share, Stop
from marltui.config.composing.compose import amend, set_live
from marltui.config.composing.validation import validate
from marltui.config.sections.sharing import check_group
from marltui.errors import MarltuiError, UsageError, one_line
from marltui.learner.callbacks import CallbackError
from marltui.learner.runtime.changes import prepare
from marltui.learner.runtime.curriculum import check_task
from marltui.learner.runtime.recorder import Recorder
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.trainer import Trainer
from marltui.runs.control.mailbox import CommandRequest
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import Reason, SavedCheckpoint, number_of
from marltui.runs.state.findings import Finding

WAIT_AFTER_A_SWITCH = 20
"""The iterations that `auto` lets pass after a group's first switch."""


class Executor:
    def __init__(self, trainer: Trainer, recorder: Recorder, reporter: Reporter) -> None:
        self._trainer, self._recorder, self._reporter = trainer, recorder, reporter
        self.safe_point: Callable[[], None] = lambda: None
        for entry in trainer.config.schedule:
            if (group := getattr(entry.command, "group", None)) is not None:
                check_group(group, list(trainer.algorithms))
        self._declined: set[str] = set()

    def check_curriculum(self) -> None:
        """Each kind of change to the task once, or a fault would wait for its iteration."""
        trainer, checked = self._trainer, set()
        for place, entry in enumerate(trainer.config.schedule):
            values = entry.command.values if isinstance(entry.command, Set) else {}
            if own := {key: x for key, x in values.items() if key.startswith("task.")}:
                if tuple(own) in checked:
                    continue
                checked.add(tuple(own))
                try:
                    with trainer.randomness.set_aside(0):
                        check_task(trainer, set_live(trainer.config, Set(values=own)).task)
                except MarltuiError as error:
                    raise UsageError(f"In schedule.{place}: {error}") from None

    def follow_advice(self) -> None:
        """For the groups on `auto`. Each switch doubles the wait for the next, so it can't flap."""
        trainer = self._trainer
        for finding in self._recorder.advice:
            group, sharing = str(finding.group), finding.sharing
            if trainer.sharing_settings[group] != "auto" or sharing is None:
                continue
            switches = [
                each.iteration
                for each in self._recorder.changes
                if isinstance(x := each.command, Share) and x.advised and x.group == group
            ]
            wait = WAIT_AFTER_A_SWITCH * 2 ** (len(switches) - 1)
            if switches and trainer.iteration < switches[-1] + wait:
                continue
            command = Share(sharing=sharing, group=group, advised=True)
            if str(command) not in self._declined:
                request = CommandRequest(id=f"auto-{group}-{trainer.iteration}", command=command)
                if self._apply(request, callback="auto", grounds=finding) is not None:
                    self._declined.add(str(command))

    def execute(self, request: CommandRequest, scheduled: int | None = None) -> bool:
        """Apply a command and answer it. Whatever goes wrong before its commit is a refusal."""
        if isinstance(request.command, Rollback):
            return self._roll_back(request, request.command)
        return self._apply(request, scheduled=scheduled) is None

    def follow_callbacks(self) -> bool:
        """Returns whether one of them has asked to stop. A refusal fails the run."""
        callbacks, iteration = self._trainer.callbacks, self._trainer.iteration
        stopping = any(isinstance(each.command, Stop) for each in callbacks.asked)
        while callbacks.asked:
            first, *later = callbacks.asked
            command, callback = first.command, first.callback
            request = CommandRequest(id=f"callback-{callback}-{iteration}", command=command)
            # A change stays in the checkpoint from just before it, so that a kill can't lose it.
            if isinstance(command, Checkpoint | Stop):
                callbacks.asked = later
            if isinstance(command, Stop):
                self._reporter.answer(request, f"asked for by {callback}")
                continue
            refusal, callbacks.asked = self._apply(request, callback=callback), later
            if refusal is not None:
                asking = f"The callback {callback} asked for `{command}` {first.place}"
                raise CallbackError(f"{asking}, which was refused. {refusal}")
        return stopping

    def _apply(
        self,
        request: CommandRequest,
        scheduled: int | None = None,
        callback: str | None = None,
        grounds: Finding | None = None,
    ) -> str | None:
        """Returns why it was refused, if it was."""
        command, recorder = request.command, self._recorder
        patient = scheduled is not None or callback is not None  # nobody would send it again
        try:
            if isinstance(command, Checkpoint):
                reason: Reason = "manual" if command.lasting else "interval"
                saved = recorder.checkpoint(reason, request.id, patient=patient)
                self._reporter.answer(request, f"saved {saved}", details={"checkpoint": saved})
                return None
            prepared = prepare(self._trainer, command, self._report_progress)
            # After a crash or a rollback, the schedule makes its changes again by itself.
            saves = prepared.steps and scheduled is None
            undo = recorder.checkpoint("change", patient=patient) if saves else None
        except Exception as error:
            self._refuse(request, error)
            return one_line(error)
        finally:
            self._reporter.publish(activity=None)
        if prepared.steps:
            prepared.commit()
            recorder.changes.append(
                Change(
                    iteration=self._trainer.iteration,
                    command=command,
                    undo=undo,
                    scheduled=scheduled,
                    callback=callback,
                    command_id=request.id,
                )
            )
            recorder.publish_steering()
        if undo is not None:
            recorder.prune_undos()
        if prepared.steps or callback is None:  # one may well ask the same in every iteration
            outcome = prepared.outcome + (f", by {callback}" if callback else "")
            details = prepared.details | {"undo": undo}
            if grounds is not None:
                outcome, details["evidence"] = f"{outcome}. {grounds.message}", grounds.evidence
            self._reporter.answer(request, outcome, details=details)
        return None

    def follow_schedule(self) -> None:
        for place in self._due():
            command = self._trainer.config.schedule[place].command
            self.execute(CommandRequest(id=f"schedule-{place}", command=command), scheduled=place)
            if place in self._due():  # refused, or had nothing to change
                self._recorder.skipped.append(place)
        self._follow_postponed()

    def _follow_postponed(self) -> None:
        """The user's changes on a stretch that the audit had abandoned, each at its iteration."""
        while (audit := self._reporter.progress.audit) and audit.postponed:
            change, *later = audit.postponed
            if change.iteration > self._trainer.iteration:
                return
            name = f"again-{change.command_id or len(later)}"
            if all(made.command_id != name for made in self._recorder.changes):
                self.execute(CommandRequest(id=name, command=change.command))
            self._reporter.update_audit(postponed=later)

    def redo(self, changes: list[Change]) -> None:
        """Changes that were made after the checkpoint, which they directly follow."""
        for change in changes:
            prepare(self._trainer, change.command).commit()
            at = {"iteration": self._trainer.iteration}
            self._recorder.changes.append(change.model_copy(update=at))

    def _due(self) -> list[int]:
        entries = enumerate(self._trainer.config.schedule)
        now = [place for place, entry in entries if entry.iteration == self._trainer.iteration]
        done = {*self._recorder.skipped, *(x.scheduled for x in self._recorder.changes if now)}
        return [place for place in now if place not in done]

    def _roll_back(self, request: CommandRequest, command: Rollback) -> bool:
        recorder, checkpoints = self._recorder, self._recorder.run.checkpoints
        left = None
        try:
            undo = next((change.undo for change in reversed(recorder.changes) if change.undo), None)
            if command.to is None and undo is None:
                raise MarltuiError("There is no live change to undo. Name a checkpoint with --to.")
            if command.to is None and undo not in [each.id for each in checkpoints.saved()]:
                raise MarltuiError(
                    f"{undo}, the checkpoint from before the last change, is gone: the run keeps "
                    "only experiment.keep_undo_num of them, and gc deletes them. Name another "
                    "with --to."
                )
            target = checkpoints.find(command.to or undo)
            target.verify()
            left = recorder.checkpoint("change", patient=False)
            self._go_to(target)
            # Or a resume would go on from the abandoned stretch.
            recorder.checkpoint("rollback", request.id)
        except Exception as error:
            if left is not None:
                self._go_to(checkpoints.find(left))
            self._refuse(request, error)
            return False
        audit = self._reporter.progress.audit
        if audit and audit.began_at and number_of(target.id) < number_of(audit.began_at):
            self._reporter.update_audit(began_at=target.id)
        recorder.publish_steering()
        for loss in recorder.checkpointer.losses:
            self._reporter.event("notice", loss)
        outcome = f"back at {target.id}{recorder.afresh}; what was left is in {left}"
        self._reporter.answer(request, outcome, details={"undo": left})
        return True

    def _go_to(self, target: SavedCheckpoint) -> None:
        recorder, changes = self._recorder, self._recorder.changes
        trainer, steering = self._trainer, target.steering()
        # What a resume or a fork set, such as a longer run or another device, isn't being undone.
        known = [change.command for change in steering.changes]
        lasting = [
            each
            for each in changes
            if each.undo is None and each.scheduled is None and each.command not in known
        ]
        config = saved = validate(steering.config)
        for command in (each.command for each in lasting if isinstance(each.command, Resume)):
            config = amend(config.plain(), command.overrides, forking=True)
        trainer.configure(trainer.config.model_copy(update={"task": config.task}))
        recorder.restore(target)
        trainer.configure(saved)
        trainer.callbacks.asked.clear()  # or what is being undone would at once be done again
        self.redo(lasting)
        for each in (each for each in changes if each.undo == target.id):
            if each.scheduled is not None:
                recorder.skipped += self._due()  # or the schedule would at once do it again
            elif isinstance(undone := each.command, Share) and undone.advised:  # and so would auto
                group = str(undone.group)
                held = Share(sharing=trainer.algorithms[group].sharing, group=group)
                self.redo([Change(iteration=trainer.iteration, command=held, undo=target.id)])
        recorder.branch()

    def _refuse(self, request: CommandRequest, error: Exception) -> None:
        if not isinstance(error, MarltuiError):
            traceback.print_exception(error)
        self._reporter.answer(request, f"{one_line(error)} Nothing was changed.", applied=False)

    def _report_progress(self, done: float) -> None:
        self.safe_point()
        activity = f"distilling, {int(done * 20) * 5}%"
        if activity != self._reporter.progress.activity:
            self._reporter.publish(activity=activity)
