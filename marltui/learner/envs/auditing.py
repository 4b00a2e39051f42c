"""What a run and its compiled envs know of each other."""

from dataclasses import dataclass

from marltui.errors import MarltuiError


@dataclass
class Auditing:
    """All of a run's compiled envs share one."""

    trains_on_gpu: bool = False
    """The run is then quicker, which leaves less time for the audit."""
    steps: int = 0
    """How many the simulator itself has replayed."""


class DifferenceError(MarltuiError):
    """A compiled simulator has done something that the scenario wouldn't have."""
