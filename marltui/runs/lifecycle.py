"""Who has a run now: a queue, a learner or nobody. Only the holder of the run's lock changes it."""

import secrets
import socket
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from marltui.runs.files import DamagedFileError, Record, read_record, write_record
from marltui.runs.records import Claim, Ending


@dataclass(frozen=True)
class Ended:
    ending: Ending


@dataclass(frozen=True)
class Released:
    """Paused, with a supervisor and no learner."""


@dataclass(frozen=True)
class Queued:
    """It has no supervisor until its dispatcher, or else its Slurm job, starts one."""

    dispatcher: str | None = None
    fallback: Ended | None = None


@dataclass(frozen=True)
class Held:
    """Paused in its queue, so that its turn doesn't come."""

    queued: Queued


@dataclass(frozen=True)
class Supervised:
    """The supervisor keeps a learner going."""

    fallback: Ended | Released | None = None
    """What the run goes back to if the learner can't start."""
    learner_pid: int | None = None
    restarted: bool = False
    stalled: str | None = None


class Training(Supervised):
    pass


class ApplyOnly(Supervised):
    """The learner only applies commands to a run that has ended or is released."""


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
    """The job's, where it isn't the submitting host's own."""
    job_starts: list[int] = field(default_factory=list)
    """The iteration that the job went on from, the last few times that it started."""

    def to(self, phase: Phase, **changes: Any) -> Self:
        """In another phase, or in the same one with other data."""
        old, new = type(self.phase), type(phase)
        if new is not old and new not in TRANSITIONS[old]:
            raise ValueError(f"a run can't go from {old.__name__} to {new.__name__}")
        return replace(self, phase=phase, heartbeat=time.time(), **changes)

    def handed_over(self, phase: Phase, **place: Any) -> "Lifecycle":
        """To a new owner. Never as attempt 1, whose faults are left to the launch that waits."""
        return Lifecycle(self.to(phase).phase, self.attempt + 1, **place)

    @property
    def queued(self) -> Queued | None:
        """Its place in a queue, held or not."""
        phase = self.phase.queued if isinstance(self.phase, Held) else self.phase
        return phase if isinstance(phase, Queued) else None

    def requeued(self) -> Self:
        """Slurm may kill a job and requeue it, with no time for its supervisor to say so."""
        if self.queued or isinstance(self.phase, Ended):
            return self
        fallback = self.phase.fallback if isinstance(self.phase, Supervised) else None
        return self.to(Queued(fallback=fallback if isinstance(fallback, Ended) else None))


def read_lifecycle(path: Path) -> Lifecycle:
    if (stored := read_record(path, _Stored)) is None:
        raise DamagedFileError(path)
    return Lifecycle(stored.phase(), **{name: getattr(stored, name) for name in _COMMON})


def write_lifecycle(path: Path, lifecycle: Lifecycle) -> None:
    common = {name: getattr(lifecycle, name) for name in _COMMON}
    write_record(path, _Stored(**common, **_fields_of(lifecycle.phase)))


_COMMON = [name for name in Lifecycle.__dataclass_fields__ if name != "phase"]


class _Stored(Record):
    """Format 1 spells a phase as flags. A process that was started before an upgrade reads them."""

    attempt: int
    owner: str = ""
    host: str
    boot: str | None = None
    heartbeat: float
    learner_pid: int | None = None
    errand: bool = False
    released: bool = False
    restarted: bool = False
    stalled: str | None = None
    earlier_ending: Ending | None = None
    ending: Ending | None = None
    queued: bool = False
    held: bool = False
    dispatcher: str | None = None
    claim: Claim | None = None
    job: str | None = None
    cluster: str | None = None
    job_starts: list[int] = []

    def phase(self) -> Phase:
        earlier = Ended(self.earlier_ending) if self.earlier_ending else None
        if self.ending:
            return Ended(self.ending)
        if self.queued:
            place = Queued(self.dispatcher, earlier)
            return Held(place) if self.held else place
        if self.released and not (self.errand or self.learner_pid or self.restarted):
            return Released()
        kind, fallback = (
            ApplyOnly if self.errand else Training,
            Released() if self.released else earlier,
        )
        return kind(fallback, self.learner_pid, self.restarted, self.stalled)


def _fields_of(phase: Phase) -> dict[str, Any]:
    match phase:
        case Ended():
            return {"ending": phase.ending}
        case Released():
            return {"released": True}
        case Held():
            return _fields_of(phase.queued) | {"held": True}
        case Queued():
            own: dict[str, Any] = {"queued": True, "dispatcher": phase.dispatcher}
        case _:
            own = {"errand": isinstance(phase, ApplyOnly), "released": phase.fallback == Released()}
            own |= {key: getattr(phase, key) for key in ("learner_pid", "restarted", "stalled")}
    return own | {
        "earlier_ending": phase.fallback.ending if isinstance(phase.fallback, Ended) else None
    }
