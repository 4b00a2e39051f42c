"""What a config will build, and how much memory training it is expected to take."""

from marltui.runs.files import Record

PARTS = ("base", "weights", "optimizer", "activations", "batch", "replay")


class Forecast(Record):
    """In bytes. A device's `PARTS` add up to its peak."""

    host_peak: int
    gpu_peak: int
    host: dict[str, int]
    gpu: dict[str, int]
    """Empty if nothing is on a GPU."""
    host_room: int | None = None
    """What the run could have had when the forecast was made, its own share included."""
    gpu_room: int | None = None

    @property
    def overfull(self) -> dict[str, tuple[int, int]]:
        """The peak and the room of each device on which it won't fit."""
        sides = {"host": (self.host_peak, self.host_room), "GPU": (self.gpu_peak, self.gpu_room)}
        return {
            name: (peak, room)
            for name, (peak, room) in sides.items()
            if room is not None and peak > room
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
