"""The small JSON files that say what a run is and how far it has come. Each has one writer."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import ConfigDict, Field

from marltui.runs.migrations.folder import FORMAT_VERSION
from marltui.runs.state.audit import Audit, Simulator
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import SavedCheckpoint, Score, number_of
from marltui.runs.state.evaluations import Final
from marltui.runs.state.findings import Finding
from marltui.runs.state.forecast import Forecast
from marltui.runs.storage.files import Record

MANIFEST = "run.json"
IDENTITY_DIGITS = 10

Kernels = Literal["plain", "blas", "onednn"]
StudyKind = Literal["trial", "search"]


class State(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    PAUSED = "paused"
    STALLED = "stalled"
    STOPPED = "stopped"
    FINISHED = "finished"
    FAILED = "failed"
    LOST = "lost"

    @property
    def ended(self) -> bool:
        return self in (State.STOPPED, State.FINISHED, State.FAILED, State.LOST)

    @property
    def ended_badly(self) -> bool:
        return self in (State.FAILED, State.LOST)


class Versioned(Record):
    """The one field that `run.json` has in every format."""

    format_version: int


class Manifest(Versioned):
    """`run.json`, written once at launch."""

    format_version: int = FORMAT_VERSION
    identity: str = Field(pattern=r"^[0-9a-f]+$")
    """What other runs and studies know it by. A copy of the folder has the same."""
    created: float
    task: str
    algorithm: str
    command_line: list[str]
    working_directory: str
    imported_from: str | None = None
    """The folder of BenchMARL's logs, for a run that has only their metrics."""
    pack: str | None = Field(default=None, pattern=r"^[0-9a-f]+$")
    """For a run that came in a pack, a digest of all that came. Its importer writes this."""
    command: list[str] | None = None
    """The user's own trainer, which takes the learner's place."""
    sweep: str | None = None
    swept: list[str] = []
    """The overrides that tell it from the others of its sweep."""
    study: StudyKind | None = None
    """What its sweep is, if something steers that."""
    parent: str | None = None
    """The id that the run which it was forked from had then."""
    parent_identity: str | None = None


class Labels(Record):
    """`labels.json`, which viewers write."""

    tags: list[str] = []
    note: str | None = None
    pinned: list[str] = []
    """Metrics for the dashboard's overview."""


class Ending(Record):
    state: State
    error: str | None = None
    may_pass: bool = False
    """Whether another learner might get further."""


class Claim(Record):
    """What the queue sets aside for a run. Memory is in bytes."""

    model_config = ConfigDict(frozen=True)

    cores: int
    host_memory: int
    gpu_memory: int = 0
    gpu_index: int | None = None
    """CUDA's number of the GPU, if the config names one."""
    gpu_uuid: str | None = None
    """The GPU that it was given."""
    max_parallel: int | None = None
    squeezes_in: bool = False
    """One run of its sweep goes even if no core is free. A trial can't wait for its run to end."""
    further: tuple["Claim", ...] = ()
    """One for each other GPU that its groups train on."""


class GroupProgress(Record):
    agents: list[str]
    share_policy_params: bool | list[list[str]]
    policy_parameters: int
    policy_bytes: int = 0
    """With gradients, optimizer state and any target network."""
    last_return: float | None = None
    return_trend: list[float] = []
    """The whole history of returns, as the means of a few stretches."""
    frozen: bool = False
    plays: str | None = None
    auto: bool = False
    """Whether its sharing follows the advice."""
    switchable: bool = True
    snd: float = 0.0
    distances: list[list[float]] | None = None
    """Between each two agents. None where all are 0."""


class Machine(Record):
    """What the learner chose by looking at the machine."""

    train_device: str
    sampling_device: str
    buffer_device: str = "cpu"
    precision: str
    threads: int
    kernels: Kernels = "plain"
    is_settled: bool = False
    """Whether a timing or a failure chose the devices, so that a resume keeps them."""
    gpu_uuid: str | None = None
    """The UUID of the run's first GPU."""
    group_devices: dict[str, str] = {}
    """For the groups that don't train on `train_device`."""
    gpu_uuids: dict[str, str] = {}
    """The UUID of each of the run's GPUs, by a name like `cuda:1`."""

    @property
    def train_devices(self) -> str:
        own = (f"{group} on {device}" for group, device in self.group_devices.items())
        return ", ".join([self.train_device, *own])


class External(Record):
    """Of a run under `exec`."""

    takes: list[str] = []
    """Which of `pause`, `checkpoint` and `set` its trainer has shown that it can do."""
    settings: dict[str, Any] = {}
    """The settings that the trainer has declared live, as they now are."""
    pids: list[int] = []
    host_memory: int | None = None


class Progress(Record):
    """`learner.json`, written by the learner."""

    attempt: int = 0
    ready: bool = False
    """Whether this attempt has built its env and networks."""
    paused: bool = False
    iteration: int = 0
    total_iterations: int | None = None
    saved_iteration: int = 0
    """Where a resume would go on from."""
    checkpoint: str | None = None
    """The newest that was saved or restored, which `changes` go on from."""
    frames: int = 0
    fps: float | None = None
    seconds_left: float | None = None
    groups: dict[str, GroupProgress] = {}
    opposed: bool = False
    """Whether some of its sides have been found to play against each other."""
    score: Score | None = None
    score_trend: list[float] = []
    final: Final | None = None
    changes: list[Change] = []
    activity: str | None = None
    """A long command's progress."""
    machine: Machine | None = None
    findings: list[Finding] = []
    """The findings that held after the last iteration, gravest first."""
    unfinished_row: dict[str, float] = {}
    """The metrics of an iteration that was given up, which the history doesn't have."""
    memory: Forecast | None = None
    simulator: Simulator = Simulator()
    audit: Audit | None = None
    external: External | None = None
    ending: Ending | None = None

    @property
    def agents(self) -> dict[str, list[str]]:
        return {name: group.agents for name, group in self.groups.items()}

    @property
    def present_final(self) -> Final | None:
        """None once the run has been taken back from where it finished."""
        return self.final if self.final and self.final.iteration == self.iteration else None

    def changes_since(self, origin: SavedCheckpoint | None) -> list[Change]:
        """The changes that a learner has to make again, after restoring that checkpoint."""
        made = self._made_since(origin)  # the schedule makes its own again, at their iterations
        return [each for each in made if each.scheduled is None or each.undo is not None]

    def _made_since(self, origin: SavedCheckpoint | None) -> list[Change]:
        if origin is None:
            return list(self.changes)
        # The learner may have died between a checkpoint, which has them all, and saying so.
        if self.checkpoint and number_of(self.checkpoint) < number_of(origin.id):
            return []
        saved = origin.steering().changes
        same_line = [x.command for x in self.changes[: len(saved)]] == [x.command for x in saved]
        return self.changes[len(saved) :] if same_line else []
