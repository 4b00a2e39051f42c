"""The learner's life: build or restore a trainer, then iterate, report and obey until the end."""

from collections.abc import Callable
from contextlib import closing

from marltui import formatting
from marltui.config.compose import amend
from marltui.config.notices import notices
from marltui.errors import MarltuiError, one_line
from marltui.learner.controls import Controls
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.recorder import Recorder
from marltui.learner.reporter import Reporter
from marltui.learner.trainer import Trainer
from marltui.learner.user_code import allow_imports_from
from marltui.runs.commands import Checkpoint, Resume, Share, Stop
from marltui.runs.mailbox import Letter
from marltui.runs.records import State
from marltui.runs.run import Run


def train(run: Run, reporter: Reporter, shutdown: Callable[[], str | None]) -> State:
    trainer, recorder = _start(run, reporter)
    controls = Controls(run.mailbox, reporter, shutdown)
    with closing(trainer):
        return _iterate(trainer, recorder, reporter, controls, shutdown)


def _iterate(
    trainer: Trainer,
    recorder: Recorder,
    reporter: Reporter,
    controls: Controls,
    shutdown: Callable[[], str | None],
) -> State:
    while True:
        for letter in controls.between_iterations():
            if isinstance(letter.command, Stop):
                reporter.answer(letter, f"saved {recorder.checkpoint('stop')}")
                return State.STOPPED if trainer.iterations_left else State.FINISHED
            _apply(letter, trainer, recorder, reporter)

        if not trainer.iterations_left:
            reporter.event("checkpoint", f"saved {recorder.checkpoint('finish')}")
            return State.FINISHED
        if cause := shutdown():
            reporter.event("checkpoint", f"{cause}: saved {recorder.checkpoint('stop')}")
            return State.STOPPED

        recorder.record(trainer.iterate(controls.safe_point, controls.clock))
        trainer.check_finite()  # after recording, so that the charts show what went wrong
        if trainer.iterations_left and trainer.passed(trainer.experiment.checkpoint_interval):
            reporter.event("checkpoint", f"saved {recorder.checkpoint('interval')}")


def _start(run: Run, reporter: Reporter) -> tuple[Trainer, Recorder]:
    resume, overrides = None, []
    for letter in run.mailbox.pending():
        if resume is None and isinstance(letter.command, Resume) and reporter.progress.attempt > 1:
            resume, overrides = letter, letter.command.overrides
    allow_imports_from(run.manifest().working_directory)
    config = amend(run.config(), overrides)
    machine = choose_machine(config, earlier=reporter.progress.machine)
    configure_torch(machine)

    trainer = Trainer(config, machine, scratch=run.path)
    checkpoint = run.checkpoints.newest()
    recorder = Recorder(run, reporter, trainer, checkpoint)
    if overrides:  # only now, so that overrides that don't work leave no trace in the config
        run.write_config(config.model_dump(mode="json"))

    recorder.publish()
    origin = f"checkpoint {checkpoint.id}" if checkpoint else "scratch"
    afresh = "".join(f"; {what} afresh" for what in recorder.restarted)
    reporter.event("started", f"training on {machine.train_device}, from {origin}{afresh}")
    said = {event.message for event in run.events.read() if event.kind == "notice"}
    for notice in notices(config):
        if notice not in said:
            reporter.event("notice", notice)
    reporter.publish(ready=True, machine=machine)
    if resume is not None:
        reporter.answer(resume, f"running from {origin}{afresh}")
    return trainer, recorder


def _apply(letter: Letter, trainer: Trainer, recorder: Recorder, reporter: Reporter) -> None:
    try:
        match letter.command:
            case Checkpoint():
                reporter.answer(letter, f"saved {recorder.checkpoint('manual')}")
            case Share(sharing=sharing, group=group):
                changed = trainer.share(sharing, group)
                recorder.publish()
                setting = formatting.sharing(sharing)
                outcome = f"{', '.join(changed)} now {setting}" if changed else f"already {setting}"
                reporter.answer(letter, outcome, changed=changed)
            case other:
                raise MarltuiError(f"this learner can't apply {other.name}")
    except (MarltuiError, OSError) as error:
        reporter.answer(letter, one_line(error), applied=False)
