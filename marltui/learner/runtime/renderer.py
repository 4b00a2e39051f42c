"""`experiment.render`: a GIF of an episode at each evaluation, made by another process."""

import shutil
from collections.abc import Callable
from threading import Thread

from marltui.errors import one_line
from marltui.learner.checkpoints.serialization import save_state
from marltui.learner.data.evaluation import seed_at
from marltui.learner.trainer import Trainer
from marltui.runs.episodes import Recording
from marltui.runs.migrations.checkpoints import STATE_FORMAT
from marltui.runs.run import Run
from marltui.runs.state.changes import Steering
from marltui.runs.state.checkpoints import STEERING
from marltui.runs.storage.files import write_record


class Renderer:
    """Training never waits for an episode, and nothing that goes wrong here reaches it."""

    def __init__(
        self, run: Run, steering: Callable[[], Steering], notify: Callable[[str], None]
    ) -> None:
        self._run, self._steering, self._notify = run, steering, notify
        self._folder = run.path / "episodes"
        self._policies = self._folder / ".policies"
        self._recording: Recording | None = None
        self._waiter: Thread | None = None
        self._failure: str | None = None
        self._given_up = False

    def render(self, trainer: Trainer) -> None:
        """Call it after an iteration that evaluated. It is passed over while the last is drawn."""
        if self._waiter is not None and self._waiter.is_alive():
            return
        self._report()
        if trainer.experiment.render and not self._given_up:
            try:
                self._start(trainer)
            except Exception as error:
                self._failure = one_line(error)
                self._report()

    def close(self, patience: float = 0.0) -> None:
        """Give the episode under way so many seconds, and then drop it."""
        if self._waiter is not None and self._recording is not None:
            self._waiter.join(patience)
            if self._waiter.is_alive():
                self._given_up = True
                self._recording.cancel()
                self._waiter.join()
        self._report()

    def _start(self, trainer: Trainer) -> None:
        groups = {name: algorithm.acting_state() for name, algorithm in trainer.algorithms.items()}
        self._policies.mkdir(parents=True, exist_ok=True)
        state = {"groups": groups, "env": trainer.collector.env.learned(), "frames": trainer.frames}
        save_state(state | {"format_version": STATE_FORMAT}, self._policies)
        write_record(self._policies / STEERING, self._steering())
        seed = seed_at(trainer.config, trainer.iteration)
        out = self._folder / f"i{trainer.iteration}.gif"
        self._recording = Recording(self._run, self._policies, seed, out, quiet=False)
        self._waiter = Thread(target=self._wait, args=[self._recording], daemon=True)
        self._waiter.start()

    def _wait(self, recording: Recording) -> None:
        try:
            recording.result()
        except Exception as error:
            self._failure = one_line(error)
        shutil.rmtree(self._policies, ignore_errors=True)

    def _report(self) -> None:
        """From the learner's own thread, which is the one writer of the events."""
        if self._failure is not None and not self._given_up:
            self._given_up = True
            shutil.rmtree(self._policies, ignore_errors=True)
            self._notify(f"experiment.render is off until the next resume. {self._failure}")
