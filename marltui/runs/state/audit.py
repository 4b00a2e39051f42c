"""Whether a run's simulator is compiled, and where the run goes back to if its audit faults it."""

from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import number_of
from marltui.runs.storage.files import Record


class Simulator(Record):
    compiled: bool | None = None
    """None until a learner has said so."""
    reason: str | None = None
    """Why it isn't."""
    audited_steps: int = 0

    def __str__(self) -> str:
        if self.compiled:
            return f"compiled; VMAS has audited {self.audited_steps:,} of its steps"
        return f"not compiled: {self.reason}"


class Audit(Record):
    began_at: str | None = None
    """The checkpoint after which training has been audited. None stands for the run's start."""
    env_code: list[str | None] = []
    """The checksums of the user's scenario. Another is another game, whose audit begins anew."""
    difference: str | None = None
    """Once there is one, the run is never compiled again."""
    going_back: bool = False
    abandoned_up_to: str | None = None
    """The last checkpoint that came from the other game."""
    at_once: list[Change] = []
    """The user's changes on the abandoned stretch that only a starting learner can make."""
    postponed: list[Change] = []
    """The others, which are made again at their iterations."""
    skipped: list[int] = []
    """The entries of the schedule that were refused or undone there."""

    def needs(self, checkpoint: str) -> bool:
        """True if the run may have to go back to it."""
        return checkpoint == self.began_at and (self.difference is None or self.going_back)

    def protects(self, checkpoint: str) -> bool:
        """True if the run must not prune it."""
        last = number_of(self.abandoned_up_to) if self.abandoned_up_to else 0
        return self.needs(checkpoint) or number_of(checkpoint) <= last
