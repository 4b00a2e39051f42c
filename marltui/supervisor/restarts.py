"""Whether a learner that died is started again, and how soon."""

from marltui.runs.records import Progress

MOST_IN_A_ROW = 5
FIRST_DELAY_SECONDS = 0.5


class Restarts:
    def __init__(self, progress: Progress) -> None:
        self.in_a_row = 0
        self._furthest, self._checkpoint = progress.saved_iteration, progress.checkpoint

    def delay(self, progress: Progress) -> float | None:
        """None to give up. Going over the same iterations again is no progress."""
        if progress.iteration > self._furthest or progress.checkpoint != self._checkpoint:
            self.in_a_row = 0
        self._furthest = max(self._furthest, progress.iteration)
        self._checkpoint = progress.checkpoint
        if self.in_a_row == MOST_IN_A_ROW:
            return None
        self.in_a_row += 1
        return FIRST_DELAY_SECONDS * 2.0 ** (self.in_a_row - 1)
