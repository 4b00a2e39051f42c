"""What the session asks of a screen or a dialog. Each draws itself whole, from its own state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from marltui.tui.draw.text import Block


class Choice(NamedTuple):
    """A row of the palette."""

    text: str
    note: str
    act: Callable[[], None]


class Screen(ABC):
    poll_seconds = 0.5
    bytes_a_second = 4000
    """The most that news may send to the terminal, on average. A key is answered at once."""
    core_share = 0.035
    """The same, for the processor."""
    is_first = False
    """Whether going back from it quits."""

    @property
    def back_word(self) -> str:
        return "quit" if self.is_first else "back"

    @property
    def handlers(self) -> Sequence[object]:
        """Whatever takes keys here, innermost first."""
        return [self]

    @property
    @abstractmethod
    def hints(self) -> Sequence[str]:
        """The actions for the footer, most useful first."""

    @property
    def footer_words(self) -> Mapping[str, str]:
        """In the place of those actions' usual ones. An empty one leaves the action out."""
        return {}

    @property
    def note(self) -> str:
        """For the end of the row above the footer, like the position of a scroll."""
        return ""

    @property
    def hungry(self) -> bool:
        """Whether the last frame lacked something that a read would bring."""
        return False

    @property
    def places(self) -> list[Choice]:
        """The runs or metrics that the palette can go to from here."""
        return []

    @abstractmethod
    async def refresh(self) -> bool:
        """Read what is new, off the UI thread. Returns whether there was anything."""

    @abstractmethod
    def draw(self, width: int, height: int) -> Block: ...

    def close(self) -> None:  # noqa: B027
        """Let go of whatever works in the background."""


class Modal(ABC):
    """Opens over a screen, and takes its keys."""

    ready = True
    """Until it is, keys are kept for it: over a slow link they arrive in bursts."""

    def type(self, key: str) -> bool:
        """Whether it took the key as text."""
        return False

    @abstractmethod
    def cover(self, frame: Block, width: int) -> Block: ...
