"""What becomes of a value that isn't finite: a lone one is passed over, and more end the run."""

from typing import Any

from marltui.errors import MarltuiError
from marltui.learner.non_finite import NonFiniteError

# Twice may be chance. A clean iteration starts the count again.
MOST_IN_A_ROW = 3


class KeptComingError(MarltuiError):
    pass


class Incidents:
    def __init__(self) -> None:
        self.in_a_row = 0
        self.latest: list[tuple[NonFiniteError, str]] = []
        """This iteration's, each with what was done about it."""
        self._hopeless = False

    def begin_iteration(self) -> None:
        self.latest, self._hopeless = [], False

    def add(self, error: NonFiniteError, outcome: str, *, hopeless: bool = False) -> None:
        # Several groups that meet one in the same iteration don't make a row.
        same_group = any(earlier.group == error.group for earlier, _ in self.latest)
        self.in_a_row += same_group or not self.latest
        self.latest.append((error.with_traceback(None), outcome))
        self._hopeless |= hopeless

    def end_iteration(self) -> dict[str, float]:
        if not self.latest:
            self.in_a_row = 0
        return {key: 1 for error, _ in self.latest for key in error.keys}

    def raise_if_too_many(self) -> None:
        if self.latest and (self._hopeless or self.in_a_row >= MOST_IN_A_ROW):
            raise KeptComingError(
                f"{self.latest[-1][0]} It kept coming, and never reached the weights."
            )


def as_state(batch: Any) -> Any:
    """A nest of named tuples as plain dicts, so that its tensors are saved under their names."""
    if hasattr(batch, "_asdict"):
        batch = batch._asdict()
    if isinstance(batch, dict):
        return {name: as_state(part) for name, part in batch.items()}
    return [as_state(part) for part in batch] if isinstance(batch, list | tuple) else batch
