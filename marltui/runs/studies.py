"""A study is a sweep that a controller steers: a trial of a change, or a search for settings.

Its data is in `.studies/NAME` in the run home. Viewers write `wish.json`, which names the
dispatcher that runs the controller. While the study goes on, only that dispatcher writes
`study.json`. Both files are replaced whole, so they are safe on NFS.
"""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from marltui import formatting
from marltui.errors import MarltuiError, UsageError
from marltui.runs.control.queue import Queue
from marltui.runs.control.status import SILENCE_SECONDS
from marltui.runs.home import check_sweep_name, folder_names, home
from marltui.runs.migrations.folder import FORMAT_VERSION
from marltui.runs.migrations.studies import from_format_1
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import Score, merit
from marltui.runs.state.identity import folders_of, manifest_in
from marltui.runs.storage.files import DamagedFileError, Record, read_record, write_record

Method = Literal["tpe", "random", "pbt"]
Verdict = Literal["better", "worse", "unclear"]
# The defaults: of a trial, and of a search.
TRIAL_ITERATIONS, TRIAL_SEEDS = 20, 4
SEARCH_OPTIONS: dict[str, Any] = {"method": "tpe", "seeds": 1, "confirm": 3, "rounds": 5}


class StudyRequest(Record):
    """What viewers ask of a study. A search's limits can be raised while it goes."""

    state: Literal["running", "paused", "stopped"] = "running"
    trials: int = 0
    frames: int | None = None
    hours: float | None = None
    dispatcher: str | None = None
    """The one that is to step the study. The sweep may have others, on other hosts."""
    host: str | None = None


class _Study(Record):
    name: str
    score: Score
    state: Literal["running", "paused", "stopped", "finished", "failed"] = "running"
    error: str | None = None
    notes: list[str] = []
    identities: dict[str, str] = {}
    """The identities of its runs, by the names that they had when it last looked."""

    def member(self, name: str) -> Run | None:
        """None if that run is gone, even if another has its name now."""
        manifest = manifest_in(home() / name)
        if manifest is None or manifest.sweep != self.name:
            return None
        # A controller may have been killed between making a run and writing that down.
        is_known = manifest.identity == self.identities.get(name, manifest.identity)
        return Run(home() / name) if is_known else None

    def members(self) -> list[Run]:
        return [run for names in self.name_lists() for run in map(self.member, names) if run]

    def name_lists(self) -> list[list[str]]:
        """The lists that hold the names of its runs."""
        raise NotImplementedError

    def follow_renames(self) -> None:
        """A run that is gone keeps its name, with its identity if another run has that now."""
        self.identities |= {run.id: run.manifest().identity for run in self.members()}
        missing = [
            (names, place)
            for names in self.name_lists()
            for place, name in enumerate(names)
            if name in self.identities and not self.member(name)
        ]
        manifests = {name: manifest_in(home() / name) for name in folder_names() if missing}
        present = {x.identity: name for name, x in manifests.items() if x and x.sweep == self.name}
        for names, place in missing:
            name, identity = names[place], self.identities[names[place]]
            if identity in present or (home() / name).exists():
                names[place] = present.get(identity, f"{name}+{identity}")
                self.identities[names[place]] = identity

    @property
    def ended(self) -> bool:
        return self.state not in ("running", "paused")


class Trial(_Study):
    kind: Literal["trial"] = "trial"
    run: str
    """Where the run on trial was: a name in the home, or else a path."""
    run_identity: str | None = None
    checkpoint: str
    iteration: int
    iterations: int
    """The length of each fork without the change. One with it takes as many frames."""
    overrides: list[str]
    runs: list[str]
    """For each seed, a fork without the change and then one with it."""
    episodes: int | None = None
    """If the forks' games differ, each is scored by so many episodes of the run's own game."""
    adopt: bool = False
    keep: bool = False
    verdict: Verdict | None = None
    baseline: float | None = None
    """The score without the change."""
    difference: float | None = None
    """The score with the change, less the baseline."""
    interval: tuple[float, float] | None = None
    adopted: bool = False

    def name_lists(self) -> list[list[str]]:
        return [self.runs]

    def subject(self) -> Run | None:
        """The run on trial. None if it is gone, or if either of two copies could be meant."""
        identity = self.run_identity
        found = folders_of(identity, home() / self.run, home()) if identity else []
        return Run(found[0]) if len(found) == 1 else None

    def is_of(self, run: Run) -> bool:
        subject = self.subject()
        return subject is not None and subject.path.resolve() == run.path.resolve()

    def refer_to(self, run: Run) -> None:
        at_home = run.path.parent.resolve() == home().resolve()
        self.run, self.run_identity = run.id if at_home else str(run.path), run.manifest().identity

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
        score = self.score.key + " on the run's own game" * bool(self.episodes)
        return f"{words}: {score} is {old} without it, and changes by {size} ({interval})."


class Candidate(Record):
    """One choice of a search's settings, with a run for each seed. `--trials` counts these."""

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
    """The frames that its newest run had from the parent."""
    frames_before: int = 0
    """The frames that its earlier runs collected."""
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
    """The overrides as they were typed, ranges included."""
    file: str | None
    """The config file. A relative path starts from the study's folder."""
    sources: dict[str, str] = {}
    """For each other run as it was typed, the reference to the checkpoint that was meant."""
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
    by_final: bool = False
    """Whether its finished runs are scored by their final evaluations."""
    score_is_open: bool = False
    """No score was given, and its first runs have yet to show whether their sides are opposed."""

    def name_lists(self) -> list[list[str]]:
        return [names for each in self.candidates for names in (each.runs, each.confirming)]

    def merit(self, score: float | None) -> float:
        return merit(score, self.score.mode)

    def ranked(self) -> list[Candidate]:
        """The candidates, best first. One that was stopped early comes after all that weren't."""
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
        how += ", by the final evaluation" * self.by_final
        return f"the best is {best.runs[0]}, with {score} {how}"


class _Stored(Record):
    format_version: int = 1
    study: dict[str, Any] = {}


def study_in(folder: Path) -> Trial | Search | None:
    if (stored := read_record(path := folder / "study.json", _Stored)) is None:
        return None
    if stored.format_version > FORMAT_VERSION:
        raise MarltuiError(
            f"The study {folder.name} is in format {stored.format_version}, and this marltui reads "
            f"up to {FORMAT_VERSION}. Upgrade marltui."
        )
    try:
        if stored.format_version == 1:
            from_format_1(stored.study, folder)
        return (Trial if stored.study["kind"] == "trial" else Search).model_validate(stored.study)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise DamagedFileError(path) from None


class StudyFolder:
    def __init__(self, name: str) -> None:
        self.name, self.path = name, home().absolute() / ".studies" / name
        self.log_path, self.best_path = self.path / "log.txt", self.path / "best.yaml"

    @classmethod
    def all(cls) -> list["StudyFolder"]:
        return [cls(path.parent.name) for path in sorted(home().glob(".studies/*/study.json"))]

    def read(self) -> Trial | Search | None:
        return study_in(self.path)

    def read_current(self) -> Trial | Search | None:
        """Read the study, with its runs under the names that they have now."""
        if (study := self.read()) is not None:
            study.follow_renames()
        return study

    def read_if_whole(self) -> Trial | Search | None:
        """Read the study, for a caller that looks at all of them and mustn't fail on one."""
        with suppress(MarltuiError, OSError):
            return self.read()
        return None

    def write(self, study: Trial | Search) -> None:
        stored = _Stored(format_version=FORMAT_VERSION, study=study.model_dump(mode="json"))
        write_record(self.path / "study.json", stored)

    def request(self) -> StudyRequest:
        return read_record(self.path / "wish.json", StudyRequest) or StudyRequest()

    def change_request(self, **changes: Any) -> None:
        write_record(self.path / "wish.json", self.request().model_copy(update=changes))

    def awaits(self, dispatcher: str | None) -> bool:
        """Whether the study goes on, and this dispatcher is the one to step it."""
        with suppress(MarltuiError, PermissionError):
            if self.request().dispatcher == dispatcher and (study := self.read()):
                return not study.ended
        return False

    def has_controller(self) -> bool:
        """Whether the study goes on, and its dispatcher lives."""
        with suppress(DamagedFileError):
            request = self.request()
            queue = Queue(home(), self.name, request.host)
            return queue.is_served_by(request.dispatcher) and self.awaits(request.dispatcher)
        return False

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def trials_of(run: Run) -> list[tuple[StudyFolder, Trial]]:
    studies = ((folder, folder.read_if_whole()) for folder in StudyFolder.all())
    return [(x, y) for x, y in studies if isinstance(y, Trial) and y.is_of(run)]


def claim_sweep_name(name: str | None) -> None:
    """A study keeps its name for as long as any of its runs is left, under whatever name."""
    check_sweep_name(name)
    if name is not None and (folder := StudyFolder(name)).path.exists():
        with suppress(DamagedFileError):
            # A launch writes the study last, once it has planned and queued the first runs.
            is_young = time.time() - folder.path.stat().st_mtime < SILENCE_SECONDS
            if (study := folder.read_current()) is None and is_young:
                raise UsageError(f"Another launch is starting {name}, or has just been killed.")
            if folder.has_controller() or (study and study.members()):
                raise UsageError(
                    f"The name {name} is taken by a trial or a search. Choose another."
                )
        folder.remove()
