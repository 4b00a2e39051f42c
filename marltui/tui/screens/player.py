"""Watching the agents play an episode."""

import time
from collections.abc import Sequence
from pathlib import Path

from marltui.runs.episodes import STEP_MILLISECONDS
from marltui.runs.run import Run
from marltui.tui.draw import marks
from marltui.tui.draw.picture import picture
from marltui.tui.draw.text import Block, Line, banner, centred, notice, wrap
from marltui.tui.feeds.episode import Episode, EpisodeFeed
from marltui.tui.session import Session
from marltui.tui.threads import or_why_not
from marltui.tui.views import Screen

SLOWEST, FASTEST = 0.25, 16.0


class PlayerScreen(Screen):
    """The clock decides which step shows, so a frame that would cost too much is skipped."""

    poll_seconds = 0.08
    bytes_a_second = 100_000
    core_share = 0.5

    _feed: EpisodeFeed
    _episode: Episode | str | None
    """A string says why there is no episode, and None that it is still being played."""
    _position: float
    _playing: bool
    _clock: float

    def __init__(self, session: Session, run: Run, at: str | None = None) -> None:
        self._session, self._run, self._at = session, run, at
        self._seed, self._speed = 0, 1.0
        self._shown: object = None
        self._begin()

    @property
    def hints(self) -> Sequence[str]:
        playable = isinstance(self._episode, Episode)
        return ("play", "step", "save", "another", "speed") if playable else ()

    async def refresh(self) -> bool:
        earlier, self._clock = self._clock, time.monotonic()
        if self._playing:
            self._position += (self._clock - earlier) * self._speed * 1000 / STEP_MILLISECONDS
        shown, self._shown = self._shown, (self._feed.step, int(self._position))
        return shown != self._shown

    def close(self) -> None:
        self._feed.cancel()

    def do_play(self) -> None:
        self._playing = not self._playing and isinstance(self._episode, Episode)

    def do_step(self, step: int) -> None:
        self._playing, self._position = False, self._position // 1 + step

    def do_speed(self, factor: float) -> None:
        self._speed = min(max(self._speed * factor, SLOWEST), FASTEST)

    def do_top(self) -> None:
        self._position = 0

    def do_another(self) -> None:
        self._feed.cancel()
        self._seed += 1
        self._begin()

    def do_save(self) -> None:
        if isinstance(self._episode, Episode):
            self._session.start(self._save, self._episode)

    def draw(self, width: int, height: int) -> Block:
        episode = self._episode
        at = episode.checkpoint if isinstance(episode, Episode) else self._at or "newest checkpoint"
        title = [(f" {self._run.id}", "bold"), (f"  {at}, seed {self._seed}", "muted")]
        returns: Line = []
        if episode is None:
            step = self._feed.step
            doing = f"Playing the episode: step {step}" if step else "Loading the policy and env"
            body = notice(f"{doing}. Esc cancels.", width, height - 1)
        elif isinstance(episode, str):
            lines = [*wrap(episode, min(width, 72), "bad"), [], [("Esc goes back.", "muted")]]
            body = centred(lines, width, height - 1)
        else:
            step = int(self._position) % len(episode.pictures)
            colours = self._session.themes[0].colour_system
            drawn = picture(episode.pictures[step], width, height - 2, colours)
            body = [*centred(drawn, width, height - 2), self._progress(episode, step, width)]
            returns = [(" return  ", "muted"), *marks.by_group(episode.returns), (" ", "")]
        return [banner(title, returns, width), *body]

    def _progress(self, episode: Episode, step: int, width: int) -> Line:
        count = len(episode.pictures)
        pace = f"{self._speed:g}×" if self._playing else "held"
        words = f" step {step + 1:>{len(str(count))}} of {count}  {pace:<6}"
        cells = max(width - len(words) - 1, 0)
        return [(words, ""), *marks.bar((step + 1) / count, cells, "accent")]

    def _begin(self) -> None:
        self._episode = None
        self._position, self._playing, self._clock = 0.0, False, time.monotonic()
        self._feed = EpisodeFeed(self._run, self._at, self._seed)
        self._session.start(self._fetch, self._feed)

    async def _fetch(self, feed: EpisodeFeed) -> None:
        episode = await or_why_not(feed.fetch)
        if feed is self._feed:
            self._episode, self._playing = episode, isinstance(episode, Episode)
            self._position = 0
            self._session.repaint()

    async def _save(self, episode: Episode) -> None:
        saved = await or_why_not(episode.save, Path())
        self._session.tell("refused" if isinstance(saved, str) else "saved", str(saved))
