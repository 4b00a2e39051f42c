"""Who has a run now: a queue, a learner or nobody. Only the holder of the run's lock changes it."""

import secrets
import socket
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from marltui.runs.migrations import folder as migrations
from marltui.runs.state.records import Claim, Ending
from marltui.runs.storage.files import DamagedFileError, Record, read_record, write_record


@dataclass(frozen=True)
class Ended:
    ending: Ending
    kind: Literal["ended"] = "ended"


@dataclass(frozen=True)
class Released:
    """The run is paused, with a supervisor and no learner."""

    kind: Literal["released"] = "released"


@dataclass(frozen=True)
class Queued:
    """The run has no supervisor until its dispatcher, or else its Slurm job, starts one."""

    dispatcher: str | None = None
    fallback: Ended | None = None
    kind: Literal["queued"] = "queued"


@dataclass(frozen=True)
class Held:
    """The run is paused in its queue, so that its turn doesn't come."""

    queued: Queued
    kind: Literal["held"] = "held"


@dataclass(frozen=True)
class Supervised:
    """The supervisor keeps a learner going."""

    fallback: Ended | Released | None = None
    """What the run goes back to if the learner can't start."""
    learner_pid: int | None = None
    restarted: bool = False
    stalled: str | None = None


@dataclass(frozen=True)
class Training(Supervised):
    kind: Literal["training"] = "training"


@dataclass(frozen=True)
class ApplyOnly(Supervised):
    """The learner only applies commands to a run that has ended or is released."""

    kind: Literal["apply_only"] = "apply_only"


Phase = Queued | Held | Training | ApplyOnly | Released | Ended

TRANSITIONS: dict[type[Phase], dict[type[Phase], str]] = {
    Queued: {Training: "its turn comes", Held: "pause", Ended: "stop or kill; its queue is gone"},
    Held: {Queued: "resume", Ended: "stop or kill; its queue is gone"},
    Training: {
        Released: "pause --release",
        Queued: "Slurm requeues it",
        Ended: "it finishes, stops, fails or is lost",
    },
    ApplyOnly: {
        Released: "it is done, on a released run",
        Queued: "Slurm requeues it",
        Ended: "it is done, on an ended run",
    },
    Released: {
        Training: "resume",
        ApplyOnly: "a change",
        Queued: "its Slurm job gives up the node",
        Ended: "stop or kill; it is lost",
    },
    Ended: {Training: "resume", ApplyOnly: "a change", Queued: "resume, in a sweep or on Slurm"},
}
"""From each phase to those that can follow it, with what leads there."""


def boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


@dataclass(frozen=True)
class Lifecycle:
    """`supervisor.json`. The defaults are those of a new owner on this host."""

    phase: Phase
    attempt: int = 1
    """Counts the learners that have been started on this run."""
    owner: str = field(default_factory=lambda: secrets.token_hex(8))
    host: str = field(default_factory=socket.gethostname)
    boot: str | None = field(default_factory=boot_id)
    heartbeat: float = field(default_factory=time.time)
    claim: Claim | None = None
    job: str | None = None
    """Slurm's id."""
    cluster: str | None = None
    """The job's cluster, where it isn't the submitting host's own."""
    job_starts: list[int] = field(default_factory=list)
    """The iteration that the job went on from, the last few times that it started."""

    def to(self, phase: Phase, **changes: Any) -> Self:
        """Return this lifecycle in another phase, or in the same one with other data."""
        old, new = type(self.phase), type(phase)
        if new is not old and new not in TRANSITIONS[old]:
            raise ValueError(f"a run can't go from {old.__name__} to {new.__name__}")
        return replace(self, phase=phase, heartbeat=time.time(), **changes)

    def handed_over(self, phase: Phase, **place: Any) -> "Lifecycle":
        """A new owner never has attempt 1, whose faults are left to the launch that waits."""
        return Lifecycle(self.to(phase).phase, self.attempt + 1, **place)

    @property
    def queued(self) -> Queued | None:
        """The run's place in a queue, held or not."""
        phase = self.phase.queued if isinstance(self.phase, Held) else self.phase
        return phase if isinstance(phase, Queued) else None

    def requeued(self) -> Self:
        """Slurm may kill a job and requeue it, with no time for its supervisor to say so."""
        if self.queued or isinstance(self.phase, Ended):
            return self
        fallback = self.phase.fallback if isinstance(self.phase, Supervised) else None
        return self.to(Queued(fallback=fallback if isinstance(fallback, Ended) else None))


def read_lifecycle(path: Path) -> Lifecycle:
    if (stored := read_record(path, _Stored, migrations.lifecycle)) is None:
        raise DamagedFileError(path)
    return stored.lifecycle


def write_lifecycle(path: Path, lifecycle: Lifecycle) -> None:
    write_record(path, _Stored(lifecycle=lifecycle))


class _Stored(Record):
    lifecycle: Lifecycle
