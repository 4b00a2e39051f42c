"""Translation between an agent's values, as its env has them, and the learner's tensors."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

from torch import Tensor

from marltui.learner.tensors import Tensors

LeftOut = Literal["gone", "waiting", "either"]


class Seen(NamedTuple):
    """What one agent was given. Tensors are `[batch, ...]`, without padding."""

    observation: Tensors
    action_mask: Tensor | None = None
    """The mask has one flag for each of the agent's own options."""
    alive: Tensor | bool = True
    moves: Tensor | bool = True


class Codec(ABC):
    """A codec can be used after the env that made it has been closed."""

    left_out: LeftOut = "gone"
    """What it means in this kind of env that an agent gets no observation."""
    turn_entry: str | None = None
    """The entry that the adapter adds to tell an agent whether it is to act."""

    @abstractmethod
    def read(self, agent: str, given: Any) -> Seen: ...

    @abstractmethod
    def write(self, agent: str, heads: Tensors) -> Any:
        """The heads are `[batch, ...]`, with their padding."""
