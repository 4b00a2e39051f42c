"""A study is a sweep that a controller steers: a trial of a change, or a search for settings.

Its folder is `.studies/NAME` in the run home. Only the holder of its lock writes `study.json`, and
viewers write `wish.json`. Both are replaced whole, so they are safe on NFS.
"""

import shutil
import socket
import time
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from marltui import formatting
from marltui.runs.checkpoints import Score, merit
from marltui.runs.files import DamagedFileError, Record, read_record, write_record
from marltui.runs.home import home
from marltui.runs.lock import is_locked
from marltui.runs.run import Run
from marltui.runs.status import SILENCE_SECONDS

Method = Literal["tpe", "random", "pbt"]
Verdict = Literal["better", "worse", "unclear"]
# The defaults: of a trial, and of a search.
TRIAL_ITERATIONS, TRIAL_SEEDS = 20, 4
SEARCH_OPTIONS: dict[str, Any] = {"method": "tpe", "seeds": 1, "confirm": 3, "rounds": 5}


class Wish(Record):
    """Of a search, also its limits, which can be raised while it goes."""

    state: Literal["running", "paused", "stopped"] = "running"
    trials: int = 0
    frames: int | None = None
    hours: float | None = None


class _Study(Record):
    name: str
    score: Score
    state: Literal["running", "paused", "stopped", "finished", "failed"] = "running"
    error: str | None = None
    notes: list[str] = []

    @property
    def ended(self) -> bool:
        return self.state not in ("running", "paused")


class Trial(_Study):
    kind: Literal["trial"] = "trial"
    run: str
    """Its folder."""
    checkpoint: str
    iteration: int
    iterations: int
    overrides: list[str]
    runs: list[str]
    """For each seed, a fork without the change and then one with it."""
    adopt: bool = False
    keep: bool = False
    verdict: Verdict | None = None
    baseline: float | None = None
    """The score without the change."""
    difference: float | None = None
    """The score with the change, less that."""
    interval: tuple[float, float] | None = None
    adopted: bool = False

    @property
    def in_short(self) -> str:
        state = self.verdict or ("on trial" if self.state == "running" else self.state)
        return f"{state}: {' '.join(self.overrides).replace('experiment.', '')}"

    def __str__(self) -> str:
        change = " ".join(self.overrides)
        if self.verdict is None:
            return f"{change}: {self.error or ('cancelled' if self.ended else 'on trial')}"
        words = f"{change} is {self.verdict}" + ", and was adopted" * self.adopted
        if self.baseline is None or self.difference is None or self.interval is None:
            return f"{words}."
        numbers = self.baseline, self.difference, *self.interval
        old, size, low, high = map(formatting.number, numbers)
        interval = f"95% interval {low} to {high}"
        return f"{words}: {self.score.key} is {old} without it, and changes by {size} ({interval})."


class Candidate(Record):
    """Some settings, and a run for each seed. To the user it is one of a search's `--trials`."""

    values: dict[str, Any]
    runs: list[str]
    state: Literal["running", "finished", "stopped", "failed"] = "running"
    rungs: list[float | None] = []
    """Its score at each point where it could have been stopped."""
    weak: bool = False
    """The search itself has stopped it."""
    score: float | None = None
    frames: int = 0
    error: str | None = None
    parent: str | None = None
    """In `pbt`, the run that its newest was forked from."""
    inherited: int = 0
    """The frames that its newest run had from there."""
    frames_before: int = 0
    """Those that its earlier runs collected."""
    confirming: list[str] = []
    confirmed: float | None = None

    @property
    def reported(self) -> float | None:
        return self.score if self.confirmed is None else self.confirmed

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.values.items()]


class Search(_Study):
    kind: Literal["search"] = "search"
    method: Method
    overrides: list[str]
    """As typed, ranges included."""
    file: str | None
    pinned: list[str] = []
    """Overrides that hold each other run which it names to one checkpoint."""
    ranges: list[str]
    seeds: int
    confirm: int
    rounds: int
    round: int = 1
    candidates: list[Candidate] = []
    n_runs: int = 0
    """How many ids it has given out."""
    seconds: float = 0.0
    working_directory: str
    best: int | None = None

    def merit(self, score: float | None) -> float:
        return merit(score, self.score.mode)

    def ranked(self) -> list[Candidate]:
        """Best first. One that was stopped early comes after all that weren't."""
        return sorted(self.candidates, key=lambda x: (x.state != "finished", -self.merit(x.score)))

    @property
    def in_short(self) -> str:
        return str(self)

    def __str__(self) -> str:
        if self.state != "finished" or self.best is None:
            ended = sum(each.state != "running" for each in self.candidates)
            done = (
                f"round {self.round} of {self.rounds}" if self.method == "pbt" else f"{ended} done"
            )
            return self.error or f"{self.method} search, {self.state}, {done}"
        best = self.candidates[self.best]
        score = self.score.model_copy(update={"value": best.reported})
        how = "unconfirmed" if best.confirmed is None else "on fresh seeds"
        return f"the best is {best.runs[0]}, with {score} {how}"


class _Stored(Record):
    study: Annotated[Trial | Search, Field(discriminator="kind")]
    host: str = Field(default_factory=socket.gethostname)
    heartbeat: float = Field(default_factory=time.time)


class StudyFolder:
    def __init__(self, name: str) -> None:
        self.name, self.path = name, home() / ".studies" / name
        self.lock_path, self.log_path = self.path / "lock", self.path / "log.txt"
        self.best_path = self.path / "best.yaml"

    @classmethod
    def all(cls) -> list["StudyFolder"]:
        return [cls(path.parent.name) for path in sorted(home().glob(".studies/*/study.json"))]

    def read(self) -> Trial | Search | None:
        stored = read_record(self.path / "study.json", _Stored)
        return stored.study if stored else None

    def read_if_whole(self) -> Trial | Search | None:
        """For those who look at all studies, and mustn't fail on one."""
        with suppress(DamagedFileError, OSError):
            return self.read()
        return None

    def write(self, study: Trial | Search) -> None:
        write_record(self.path / "study.json", _Stored(study=study))

    def wish(self) -> Wish:
        return read_record(self.path / "wish.json", Wish) or Wish()

    def change_wish(self, **changes: Any) -> None:
        write_record(self.path / "wish.json", self.wish().model_copy(update=changes))

    def has_controller(self) -> bool:
        """As for a run, the lock decides on its own host, and elsewhere the heartbeat."""
        locked = is_locked(self.lock_path)
        with suppress(DamagedFileError):
            stored = read_record(self.path / "study.json", _Stored)
            if stored and not locked and (locked is None or stored.host != socket.gethostname()):
                return not stored.study.ended and time.time() - stored.heartbeat < SILENCE_SECONDS
        return bool(locked)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def trials_of(run: Run) -> list[tuple[StudyFolder, Trial]]:
    studies = ((folder, folder.read_if_whole()) for folder in StudyFolder.all())
    return [(x, y) for x, y in studies if isinstance(y, Trial) and y.run == str(run.path)]
