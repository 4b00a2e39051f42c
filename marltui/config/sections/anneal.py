"""`anneal`: live numbers that move smoothly, as a function of the frames collected alone.

The config keeps the value that each starts from, so a resume or a rollback needs no state.
"""

import math
from typing import Literal, Self

from pydantic import model_validator

from marltui.config.sections.values import Count, Natural, Section


class Anneal(Section):
    key: str
    to: float
    start: Natural = 0
    end: Count | None = None
    """In frames. At the launch, null becomes the run's length, so a longer run doesn't go back."""
    shape: Literal["linear", "cosine", "exponential"] = "linear"
    group: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"it ends at frame {self.end}, and has to start before that.")
        if self.shape == "exponential" and self.to <= 0:
            raise ValueError("an exponential curve needs a `to` above 0.")
        return self

    def value_at(self, frames: int, first: float) -> float:
        assert self.end is not None, "composing a config fills it in"
        done = min(max((frames - self.start) / (self.end - self.start), 0), 1)
        if self.shape == "exponential" and first > 0:
            return float(first ** (1 - done) * self.to**done)
        if self.shape == "cosine":
            done = (1 - math.cos(math.pi * done)) / 2
        return (1 - done) * first + done * self.to
