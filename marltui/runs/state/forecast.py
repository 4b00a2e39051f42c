"""What a config will build, and how much memory training it is expected to take."""

from marltui.runs.storage.files import Record

PARTS = ("base", "weights", "optimizer", "activations", "batch", "replay")


class Side(Record):
    """One device's part of a forecast."""

    parts: dict[str, int]
    peak: int
    room: int | None


class Forecast(Record):
    """In bytes. A device's `PARTS` add up to its peak."""

    host_peak: int
    gpu_peak: int
    host: dict[str, int]
    gpu: dict[str, int]
    """The run's first GPU. Empty if nothing is on one."""
    host_room: int | None = None
    """What the run could have had when the forecast was made, its own share included."""
    gpu_room: int | None = None
    gpu_name: str | None = None
    further_gpus: dict[str, Side] = {}
    """By names like `cuda:1`, for groups that train on GPUs of their own."""

    @property
    def sides(self) -> dict[str, Side]:
        first = Side(parts=self.gpu, peak=self.gpu_peak, room=self.gpu_room)
        name = str(self.gpu_name) if self.further_gpus else "GPU"
        host = Side(parts=self.host, peak=self.host_peak, room=self.host_room)
        return ({name: first} if self.gpu else {}) | self.further_gpus | {"host": host}

    @property
    def overfull(self) -> dict[str, tuple[int, int]]:
        """The peak and the room of each device on which it won't fit."""
        sides = reversed(self.sides.items())
        return {
            name: (x.peak, x.room) for name, x in sides if x.room is not None and x.peak > x.room
        }


class GroupPlan(Record):
    agents: list[str]
    algorithm: str
    share_policy_params: bool | list[list[str]]
    observation: dict[str, list[int]]
    action: dict[str, str]
    policy_parameters: int
    parameters: dict[str, int]
    """By module."""


class Plan(Record):
    """What `plan --json` prints."""

    groups: dict[str, GroupPlan]
    memory: Forecast
    shared: Forecast
    unshared: Forecast
    warnings: list[str] = []
    """What to change on a device where it won't fit, and anything odd about the env."""
