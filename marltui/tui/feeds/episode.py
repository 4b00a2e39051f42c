"""An episode that another process plays, read back as small pictures."""

import io
import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageSequence

from marltui.runs.episodes import STEP_MILLISECONDS, Recording, playable
from marltui.runs.run import Run

LARGEST_PICTURE = (250, 136)  # in half blocks, on a very large terminal


class Episode(NamedTuple):
    name: str
    checkpoint: str
    returns: dict[str, float]
    gif: bytes
    pictures: list[Image.Image]
    """A picture for each step."""

    def save(self, folder: Path) -> Path:
        """Save the GIF under a name that no file has yet."""
        names = (f"{self.name}{f'-{n}' if n else ''}.gif" for n in itertools.count())
        path = next(folder / name for name in names if not (folder / name).exists())
        path.write_bytes(self.gif)
        return path.absolute()


class EpisodeFeed:
    def __init__(self, run: Run, at: str | None, seed: int) -> None:
        self._run, self._at, self._seed = run, at, seed
        self._recording: Recording | None = None
        self._cancelled = False
        self._folder = tempfile.TemporaryDirectory(prefix="marltui-", ignore_cleanup_errors=True)

    @property
    def step(self) -> int:
        return self._recording.progress if self._recording else 0

    def fetch(self) -> Episode:
        run = self._run
        with self._folder as folder:
            saved, out = playable(run, self._at), Path(folder, "episode.gif")
            self._recording = Recording(run, saved.path, self._seed, out)
            if self._cancelled:
                self.cancel()
            returns, gif = self._recording.result()["returns"], out.read_bytes()
        name = f"{run.id}-{saved.id}-seed{self._seed}"
        return Episode(name, saved.id, returns, gif, _pictures(gif))

    def cancel(self) -> None:
        self._cancelled = True
        if self._recording is not None:
            self._recording.cancel()


def _pictures(gif: bytes) -> list[Image.Image]:
    pictures = []
    for frame in ImageSequence.Iterator(Image.open(io.BytesIO(gif))):
        picture = frame.convert("RGB")
        picture.thumbnail(LARGEST_PICTURE, Image.Resampling.BOX)
        # A GIF holds a run of equal frames as one that lasts longer.
        pictures += [picture] * max(round(frame.info["duration"] / STEP_MILLISECONDS), 1)
    return pictures
