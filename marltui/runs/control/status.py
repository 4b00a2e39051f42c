"""A run's state, worked out from its files. No process has to be alive to report it."""

import socket
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from marltui import formatting
from marltui.config.dotted import changes_the_game, key_of
from marltui.runs.control.disk_full import DiskFull
from marltui.runs.control.lifecycle import (
    ApplyOnly,
    Ended,
    Held,
    Lifecycle,
    Queued,
    Released,
    Supervised,
    Training,
    boot_id,
)
from marltui.runs.state.audit import Simulator
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import Score, merit
from marltui.runs.state.evaluations import Final
from marltui.runs.state.findings import Finding
from marltui.runs.state.forecast import Forecast
from marltui.runs.state.records import External, GroupProgress, Machine, Progress, State, StudyKind
from marltui.runs.storage.files import Record

HEARTBEAT_SECONDS = 10
# Far longer than the beat, since clocks differ between hosts and NFS caches.
SILENCE_SECONDS = 180


class Status(Record):
    """What `status --json` prints, apart from the checkpoints."""

    id: str
    state: State
    iteration: int = 0
    frames: int = 0
    pid: int | None = None
    error: str | None = None
    groups: dict[str, GroupProgress] = {}
    score: Score | None = None
    score_trend: list[float] = []
    final: Final | None = None
    by_final: bool = Field(default=False, exclude=True)
    """Whether the run is ranked by its final evaluation: see `ranked_together`."""
    path: Path
    task: str = ""
    algorithm: str = ""
    created: float = 0.0
    host: str | None = None
    total_iterations: int | None = None
    saved_iteration: int = 0
    fps: float | None = None
    seconds_left: float | None = None
    changes: list[Change] = []
    activity: str | None = None
    """A long command's progress, or what a queued run waits for."""
    machine: Machine | None = None
    simulator: Simulator = Simulator()
    findings: list[Finding] = []
    memory: Forecast | None = None
    sweep: str | None = None
    swept: list[str] = []
    study: StudyKind | None = None
    identity: str | None = None
    parent: str | None = None
    """The present name of the run that it was forked from."""
    external: External | None = None
    tags: list[str] = []
    note: str | None = None
    pinned: list[str] = []
    job: str | None = None
    in_queue: bool = False
    """The run is `queued`, or was paused in its queue."""

    def has_reached(self, iteration: int) -> bool:
        """Until a run starts, its count is its last learner's, and may go back to a checkpoint."""
        return self.state not in (State.QUEUED, State.STARTING) and self.iteration >= iteration

    @property
    def iterations_text(self) -> str:
        return f"{self.iteration}/{self.total_iterations or '?'}"

    @property
    def progress_text(self) -> str:
        parts = [f"iteration {self.iterations_text}", f"{formatting.number(self.frames)} frames"]
        if self.fps is not None and self.seconds_left is not None:
            parts += [formatting.speed(self.fps), f"{formatting.duration(self.seconds_left)} left"]
        return ", ".join(parts)

    @property
    def game(self) -> str:
        """The swept settings that make its task another one. A study judges all its runs as one."""
        own = () if self.study else self.swept
        return " ".join(text for text in own if changes_the_game(key_of(text)))

    @property
    def ranked_by(self) -> str | None:
        """The score's key, or else that of the first group's return."""
        return self.score.key if self.score else next((f"return/{x}" for x in self.groups), None)

    @property
    def ranked_value(self) -> float | None:
        """In a sweep this is the last stretch's mean, as one iteration would rank runs by luck."""
        if self.by_final and self.final is not None:
            return self.final.value_of(self.ranked_by or "")
        if self.score is not None:
            trend, latest = self.score_trend, self.score.value
        elif group := next(iter(self.groups.values()), None):
            trend, latest = group.return_trend, group.last_return
        else:
            return None
        last = trend[-max(len(trend) // 8, 1) :]
        return sum(last) / len(last) if last and self.sweep else latest

    @property
    def merit(self) -> float:
        """The ranked value, signed so that higher is better."""
        return merit(self.ranked_value, self.score.mode if self.score else "max")

    @property
    def score_text(self) -> str:
        """Without a score, the returns by group: the mean of opposed groups would say nothing."""
        if self.score is not None:
            shown = {"value": self.ranked_value} if self.by_final else {}
            return str(self.score.model_copy(update=shown))
        returns = self.returns.items()
        return ", ".join(f"{name} {formatting.number(x)}" for name, x in returns if x is not None)

    @property
    def final_text(self) -> str:
        """The final evaluation's means, each with its standard error."""
        if (final := self.final) is None:
            return ""
        keys = [*([self.score.key] if self.score else []), *(f"return/{x}" for x in self.groups)]
        parts = []
        for key in dict.fromkeys(key.removeprefix("eval_") for key in keys):
            if key in final.metrics:
                parts.append(f"{key} {formatting.number(final.metrics[key])}")
                if key in final.std:
                    parts[-1] += f" ± {formatting.number(final.std[key] / final.episodes**0.5)}"
        return f"{', '.join(parts)}, over {formatting.counted(final.episodes, 'episode')}"

    @property
    def returns(self) -> dict[str, float | None]:
        if self.by_final and self.final is not None:
            return {name: self.final.value_of(f"return/{name}") for name in self.groups}
        return {name: group.last_return for name, group in self.groups.items()}


class Waiting(NamedTuple):
    """Whether a run that has no supervisor still waits, in a sweep's queue or in Slurm's."""

    waits: bool
    words: str | None
    """What it waits for, or why it no longer does. None while nothing is known to hold it up."""


def ranked_together(statuses: Sequence[Status]) -> list[Status]:
    """Rank runs by their final evaluations, once all have one but the failed and the stopped."""
    rivals = [x for x in statuses if x.state is State.FINISHED or not x.state.ended]
    if rivals and all(x.final and x.final.value_of(x.ranked_by or "") is not None for x in rivals):
        return [x.model_copy(update={"by_final": x.state is State.FINISHED}) for x in statuses]
    return list(statuses)


def tally(statuses: Iterable[Status]) -> str:
    counts = Counter(status.state for status in statuses)
    return ", ".join(f"{counts[state]} {state}" for state in State if counts[state])


def is_alive(lifecycle: Lifecycle, locked: bool | None, disk_full: DiskFull) -> bool:
    """The lock decides on the run's own host. Elsewhere it may not show, so the heartbeat does."""
    if locked or (locked is not None and lifecycle.host == socket.gethostname()):
        return locked
    return time.time() - max(lifecycle.heartbeat, disk_full.time) < SILENCE_SECONDS


def state_of(
    lifecycle: Lifecycle,
    progress: Progress,
    alive: bool,
    disk_full: DiskFull,
    waiting: Waiting | None,
) -> tuple[State, str | None]:
    """The state, and the error that goes with it."""
    phase, reported = lifecycle.phase, progress.attempt == lifecycle.attempt
    match phase:
        case Ended(ending):
            return ending.state, ending.error
        case _ if waiting is not None and waiting.waits:
            return (State.PAUSED if isinstance(phase, Held) else State.QUEUED), None
        case Queued() | Held():
            return State.LOST, waiting.words if waiting else None
        case _ if not alive:
            if reported and progress.ending and progress.ending.state.ended:
                return progress.ending.state, progress.ending.error
            from_slurm = f" {waiting.words}" if waiting else ""
            return State.LOST, _how_it_was_lost(lifecycle) + from_slurm
        case _ if disk_full.reason:
            return State.PAUSED, disk_full.reason
        case Supervised(stalled=str(words)):
            return State.STALLED, words
        case Released() | ApplyOnly(fallback=Released()):
            return State.PAUSED, None
        case Training(restarted=True, learner_pid=None):
            return State.STARTING, None
        case Training() if reported and progress.ready:
            return (State.PAUSED if progress.paused else State.RUNNING), None
    return State.STARTING, None


def _how_it_was_lost(lifecycle: Lifecycle) -> str:
    if lifecycle.host != socket.gethostname():
        silence = formatting.duration(time.time() - lifecycle.heartbeat)
        return f"Nothing has been heard from {lifecycle.host} for {silence}."
    if lifecycle.boot != boot_id():
        return f"{lifecycle.host} was rebooted while it ran."
    return "Its supervisor and its learner were both killed, and didn't say why."
