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
    """The largest share of a core that news may take."""
    is_first = False
    """Whether going back from this screen quits."""

    @property
    def back_word(self) -> str:
        return "quit" if self.is_first else "back"

    @property
    def handlers(self) -> Sequence[object]:
        """The objects that take keys here, innermost first."""
        return [self]

    @property
    @abstractmethod
    def hints(self) -> Sequence[str]:
        """The actions for the footer, most useful first."""

    @property
    def footer_words(self) -> Mapping[str, str]:
        """By action, a word to replace the footer's usual one. An empty one hides the action."""
        return {}

    @property
    def note(self) -> str:
        """Text for the end of the row above the footer, like the position of a scroll."""
        return ""

    @property
    def lacks_data(self) -> bool:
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
    """Something that opens over a screen, and takes its keys."""

    ready = True
    """While this is false, keys are kept for later: over a slow link they arrive in bursts."""

    def type(self, key: str) -> bool:
        """Offer a key as text. Returns whether it was taken."""
        return False

    @abstractmethod
    def cover(self, frame: Block, width: int) -> Block: ...
