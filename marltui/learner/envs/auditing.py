"""What a run and its compiled envs know of each other."""

from dataclasses import dataclass

from marltui.errors import MarltuiError


@dataclass
class Auditing:
    """The facts about the audit that all of a run's compiled envs share."""

    multiplications: float = 0
    """About how many the CPU does to learn from a frame. A slower run has more time to audit."""
    has_opening: bool = True
    """Whether every step is audited at first."""
    steps: int = 0
    """How many steps the simulator itself has replayed."""


class DifferenceError(MarltuiError):
    """A compiled simulator has done something that the scenario wouldn't have."""
