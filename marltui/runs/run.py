"""A handle on one run folder."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from marltui.errors import MarltuiError, one_line
from marltui.processes import anchored, located
from marltui.runs.code.store import CodeStore
from marltui.runs.control.disk_full import DiskFull, DiskFullNotice
from marltui.runs.control.lifecycle import (
    Ended,
    Held,
    Lifecycle,
    Supervised,
    read_lifecycle,
    write_lifecycle,
)
from marltui.runs.control.mailbox import Mailbox
from marltui.runs.control.queue import Queue
from marltui.runs.control.scheduler import job_waiting
from marltui.runs.control.status import Status, Waiting, is_alive, state_of
from marltui.runs.history.events import Event, EventKind, EventLog
from marltui.runs.migrations import folder as migrations
from marltui.runs.migrations.folder import FORMAT_VERSION
from marltui.runs.state.audit import Simulator
from marltui.runs.state.checkpoints import CheckpointStore, SavedCheckpoint, best_of
from marltui.runs.state.evaluations import EvaluationStore
from marltui.runs.state.identity import present_name, read_manifest
from marltui.runs.state.provenance import Provenance
from marltui.runs.state.records import (
    MANIFEST,
    External,
    Labels,
    Manifest,
    Progress,
    State,
    Versioned,
)
from marltui.runs.storage.files import (
    DamagedFileError,
    bytes_in,
    read_record,
    write_record,
    write_whole,
)
from marltui.runs.storage.lock import is_locked, take_lock

LABELS = "labels.json"
POLL_SECONDS = 0.1
# A run says that it has ended just before its supervisor exits and lets go of the lock.
LOCK_PATIENCE_SECONDS = 3.0

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SECTIONS = {"task", "algorithm", "model", "critic_model", "experiment", "launcher"}


@lru_cache(maxsize=32)
def _as_yaml(section: str) -> str:
    """Convert JSON. A change leaves most sections alone, and a long schedule is slow to write."""
    return yaml.safe_dump(json.loads(section), sort_keys=False)


def sweep_in(run_id: str) -> str | None:
    """The sweep that an id would belong to, going by its looks: SWEEP-NUMBER."""
    name, _, number = run_id.rpartition("-")
    return name if name and number.isdecimal() else None


_NOT_OURS = Simulator(compiled=False, reason="the run has a trainer of its own")


class Run:
    def __init__(self, path: Path, *, anchor: bool = False) -> None:
        """With `anchor` the handle follows a renamed folder, as a live run's processes must."""
        self.path = anchored(path.absolute()) if anchor else path.absolute()
        self.log_path = self.path / "log.txt"
        self.lock_path = self.path / "lock"
        self.metrics_path = self.path / "metrics"
        self.events = EventLog(self.path / "events.jsonl")
        self.mailbox = Mailbox(self.path / "commands", self.events)
        self.checkpoints = CheckpointStore(self.path / "checkpoints")
        self.code = CodeStore(self.path / "code")
        self.evaluations = EvaluationStore(self.path / "evaluations")
        self.disk_full = DiskFullNotice(self.path)
        self.provenance_path = self.path / "provenance.json"

    @property
    def location(self) -> Path:
        return located(self.path)

    @property
    def id(self) -> str:
        return self.location.name

    def manifest(self) -> Manifest:
        versioned = read_record(self.path / MANIFEST, Versioned)
        if versioned is not None and versioned.format_version > FORMAT_VERSION:
            raise MarltuiError(
                f"{self.id} is in format {versioned.format_version}, and this marltui reads up to "
                f"{FORMAT_VERSION}. Upgrade marltui."
            )
        if (manifest := read_manifest(self.location)) is None:
            raise MarltuiError(f"{self.location} has been moved or removed.")
        return manifest

    def upgrade(self) -> None:
        """Call this before writing to the folder, so that an earlier marltui refuses it plainly."""
        stored = read_record(self.path / MANIFEST, Versioned)
        if stored is not None and stored.format_version < FORMAT_VERSION:
            self.write_manifest(self.manifest())

    def require_networks(self) -> None:
        """Refuse a run that has no networks of marltui's, or is in a newer format."""
        if (manifest := self.manifest()).imported_from:
            raise MarltuiError(f"{self.id} was imported, so it has metrics but no networks.")
        if manifest.command:
            raise MarltuiError(f"{self.id} runs your own trainer, whose networks are its own.")

    def find_checkpoint(self, reference: str | None) -> SavedCheckpoint:
        """Find a checkpoint by its id or its iteration, or else the newest."""
        self.require_networks()
        try:
            return self.checkpoints.find(reference)
        except MarltuiError as error:
            raise type(error)(f"{self.id}: {error}") from None

    def config(self) -> dict[str, Any]:
        """The config with every change so far."""
        return migrations.config(self._read_yaml(self.path / "config.yaml"), self.path)

    def launch_config(self) -> dict[str, Any]:
        return migrations.config(self._read_yaml(self.path / "launch.yaml"), self.path)

    def earlier_behaviour(self) -> dict[str, Any]:
        """As settings, what the marltui that launched the run did otherwise than this one."""
        stored = self._read_yaml(self.path / "launch.yaml")
        versions, n_groups = self.provenance().versions, len(self.progress().groups)
        return migrations.earlier_behaviour(stored, versions, n_groups)

    def _read_yaml(self, path: Path) -> dict[str, Any]:
        try:
            text = path.read_bytes()
            # marltui writes no aliases, and a few nested ones can stand for billions of values.
            aliased = any(isinstance(each, yaml.AliasEvent) for each in yaml.parse(text, _Loader))
            values = None if aliased else yaml.load(text, _Loader)
        except (yaml.YAMLError, RecursionError, ValueError):
            values = None
        if not isinstance(values, dict) or not values.keys() >= _SECTIONS:
            raise DamagedFileError(path)
        return values

    def lifecycle(self) -> Lifecycle:
        return read_lifecycle(self.path / "supervisor.json")

    def progress(self) -> Progress:
        return read_record(self.path / "learner.json", Progress, migrations.progress) or Progress()

    def labels(self) -> Labels:
        return read_record(self.path / LABELS, Labels) or Labels()

    def change_labels(self, **changes: Any) -> None:
        write_record(self.path / LABELS, self.labels().model_copy(update=changes))

    def provenance(self) -> Provenance:
        return read_record(self.provenance_path, Provenance) or Provenance()

    def write_manifest(self, manifest: Manifest) -> None:
        write_record(self.path / MANIFEST, manifest)

    def write_config(self, values: dict[str, Any]) -> None:
        write_whole(
            self.path / "config.yaml",
            "".join(_as_yaml(json.dumps({k: x})) for k, x in values.items()),
        )

    def write_launch_config(self, values: dict[str, Any]) -> None:
        write_whole(self.path / "launch.yaml", yaml.safe_dump(values, sort_keys=False))

    def write_lifecycle(self, lifecycle: Lifecycle) -> None:
        write_lifecycle(self.path / "supervisor.json", lifecycle)

    def enter_queue(self, lifecycle: Lifecycle) -> None:
        where = (
            f"as Slurm job {lifecycle.job}" if lifecycle.job else f"in sweep {sweep_in(self.id)}"
        )
        self.upgrade()
        self.say("queued", where)
        self.write_lifecycle(lifecycle)

    def say(self, kind: EventKind, message: str) -> None:
        """Append an event. Viewers add only notices, each in one short append."""
        self.events.append(Event(iteration=self.progress().iteration, kind=kind, message=message))

    def write_progress(self, progress: Progress) -> None:
        write_record(self.path / "learner.json", progress)

    def status(self) -> Status:
        """Never raises: a run that can't be read is `lost`, and the error says why."""
        try:
            return self._read_status()
        except (MarltuiError, OSError) as error:
            return Status(id=self.id, path=self.path, state=State.LOST, error=one_line(error))

    def _read_status(self) -> Status:
        manifest = self.manifest()
        # The lock is looked at on both sides of the read, as the run may start or end in between.
        was_locked = is_locked(self.lock_path)
        lifecycle, progress = self.lifecycle(), self.progress()
        phase = lifecycle.phase
        disk_full = DiskFull() if isinstance(phase, Ended) else self.disk_full.read()
        alive = is_alive(lifecycle, was_locked or is_locked(self.lock_path), disk_full)
        waiting = self._waiting(manifest, lifecycle, alive)
        in_queue = waiting is not None and waiting.waits
        if waiting is not None and not in_queue and self.lifecycle() != lifecycle:
            return self._read_status()  # it left the queue by starting
        state, error = state_of(lifecycle, progress, alive, disk_full, waiting)
        activity = None if state.ended else progress.activity
        if waiting is not None and in_queue:
            activity = "held in the queue" if isinstance(phase, Held) else waiting.words
        pid = phase.learner_pid if isinstance(phase, Supervised) else None
        return Status(
            id=self.id,
            state=state,
            iteration=progress.iteration,
            frames=progress.frames,
            pid=None if state.ended or in_queue else pid,
            error=error,
            groups=progress.groups,
            score=progress.score,
            score_trend=progress.score_trend,
            final=progress.present_final,
            path=self.path,
            task=manifest.task,
            algorithm=manifest.algorithm,
            created=manifest.created,
            host=lifecycle.host,
            total_iterations=progress.total_iterations,
            saved_iteration=progress.saved_iteration,
            fps=progress.fps,
            seconds_left=progress.seconds_left if state is State.RUNNING else None,
            changes=progress.changes,
            activity=activity,
            machine=progress.machine,
            simulator=progress.simulator if manifest.command is None else _NOT_OURS,
            findings=progress.findings,
            memory=progress.memory,
            sweep=self.sweep(manifest),
            swept=manifest.swept,
            study=manifest.study if self.sweep(manifest) else None,
            identity=manifest.identity,
            parent=self._parent_name(manifest),
            external=(progress.external or External()) if manifest.command else None,
            **self.labels().model_dump(),
            job=lifecycle.job,
            in_queue=in_queue,
        )

    def _parent_name(self, manifest: Manifest) -> str | None:
        name, identity = manifest.parent, manifest.parent_identity
        return present_name(identity, name, self.location.parent) if name and identity else name

    def _waiting(self, manifest: Manifest, lifecycle: Lifecycle, alive: bool) -> Waiting | None:
        if isinstance(lifecycle.phase, Ended) or (alive and not lifecycle.queued):
            return None
        if lifecycle.job:  # Slurm may have killed it, only to requeue it
            return job_waiting(self.path, lifecycle)
        if queued := lifecycle.queued:
            queue = Queue(self.path.parent, self.sweep(manifest) or "", lifecycle.host)
            return queue.waiting(queued.dispatcher, lifecycle.claim)
        return None

    def sweep(self, manifest: Manifest | None = None) -> str | None:
        """A folder that is renamed leaves its sweep."""
        name = (manifest or self.manifest()).sweep
        return name if name == sweep_in(self.id) else None

    def report(self, status: Status | None = None) -> dict[str, Any]:
        """What `status --json` prints."""
        saved = self.checkpoints.saved()
        best = best_of(saved)
        checkpoints = [
            each.model_dump(exclude={"metrics_segment", "command_id", "checksums"})
            | {"path": str(each.path), "best_for": [g for g in best if best[g] == each.id]}
            for each in saved
        ]
        status = status or self.status()
        about = {"path": str(self.path), "checkpoints": checkpoints}
        return status.model_dump() | about | {"disk_bytes": bytes_in([self.path])}

    def watch(self) -> Iterator[Status]:
        """The status again and again, up to the one in which the run has ended."""
        while not (status := self.status()).state.ended:
            yield status
            time.sleep(POLL_SECONDS)
        yield status

    def claim(self) -> int | None:
        """Lock a run that has ended and return the descriptor, or None if it is live."""
        if not self.status().state.ended:
            return None
        return take_lock(self.lock_path, LOCK_PATIENCE_SECONDS)

    def remove(self) -> None:
        if (lock := self.claim()) is None:
            raise MarltuiError(f"{self.id} is live. End it first: marltui stop {self.id}")
        try:
            if self.path.is_symlink():
                self.path.unlink()
                return
            # Out of sight first, and deleted after the close: NFS can't delete an open file.
            doomed = self.path.rename(self.path.with_name(f".{self.id}.{os.getpid()}.removed"))
        finally:
            os.close(lock)
        shutil.rmtree(doomed)
