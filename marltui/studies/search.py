"""What every search does: keep within its limits, confirm its best few, and write their config.

Each decision is written down before it is carried out, and each step carries out whatever is
written and not done. So a controller can be killed anywhere, and no candidate is lost or repeated.
"""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean

import yaml

from marltui.client.sweep import Member
from marltui.config.commands import Stop
from marltui.config.compose import compose
from marltui.config.ranges import split_ranges
from marltui.config.schema import Config, shaping
from marltui.config.sweep import Variant
from marltui.launchers.local.claims import Size, sizes_of
from marltui.reports.samples import SCORED_SHARE, read_sample, read_track, unequal_tasks
from marltui.runs.files import write_whole
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.runs.studies import Candidate, Search, StudyFolder, Wish
from marltui.studies.members import Members

FRESH_SEEDS = 3
# Past those of any candidate.
FRESH_SEEDS_OFFSET = 1000


class SearchController(ABC):
    def __init__(self, folder: StudyFolder, search: Search) -> None:
        self.folder, self.search, self.members = folder, search, Members(search.name, "search")
        self.ranges, self._plain = split_ranges([*search.ranges, *search.overrides])
        self._sizes: dict[str, Size] = {}
        self._last_step = time.monotonic()

    @abstractmethod
    def advance(self, wish: Wish) -> bool:
        """Returns whether its candidates have all ended."""

    def winning_config(self, candidate: Candidate) -> Config:
        return self.config_for(candidate)

    def step(self) -> None:
        search, wish, now = self.search, self.folder.wish(), time.monotonic()
        search.seconds += (now - self._last_step) * (wish.state == "running")
        self._last_step = now
        if wish.state == "stopped":
            self.members.send((x for each in search.candidates for x in each.runs), Stop())
            search.best = self._leader()
        elif wish.state == "running":
            os.chdir(search.working_directory)
            search.best = None
            if self.advance(wish) and self._confirm() and self.folder.wish() == wish:
                self._finish()
                return
        search.state = wish.state

    @cached_property
    def base_seed(self) -> int:
        lowest = {each.key: each.extremes[0] for each in self.ranges}
        return self.config_for(Candidate(values=lowest, runs=[])).seed

    def save(self) -> None:
        self.folder.write(self.search)

    def new_ids(self, count: int) -> list[str]:
        first, self.search.n_runs = self.search.n_runs, self.search.n_runs + count
        return [f"{self.search.name}-{number:03}" for number in range(first, first + count)]

    def has_budget(self, wish: Wish) -> bool:
        frames = sum(candidate.frames for candidate in self.search.candidates)
        timely = wish.hours is None or self.search.seconds < 3600 * wish.hours
        return timely and (wish.frames is None or frames < wish.frames)

    def config_for(self, candidate: Candidate) -> Config:
        score = self.search.score
        given = [
            *self._plain,
            *self.search.pinned,
            *candidate.overrides,
            f"experiment.score='{score.key}'",
        ]
        return compose(given, Path(self.search.file) if self.search.file else None)

    def make_runs(
        self, names: Sequence[str], config: Config, swept: Sequence[str], seed_offset: int = 0
    ) -> None:
        """Those that aren't there yet, each on a seed of its own."""
        members = {}
        for seed, name in enumerate(names, config.seed + seed_offset):
            if not self.members.exists(name):
                variant = Variant(
                    [*swept, f"seed={seed}"], config.model_copy(update={"seed": seed})
                )
                member = Member.of(variant, self._size(variant))
                draft = member.draft._replace(sibling=self._first_run)
                members[name] = member._replace(draft=draft)
        self.members.make(members)

    def statuses(self, names: Sequence[str]) -> list[Status] | None:
        """None once the search is paused or stopped, which would pass for the runs' own doing."""
        statuses = [self.members.status(name) for name in names]
        return statuses if self.folder.wish().state == "running" else None

    def mean_score(
        self, statuses: Sequence[Status], at: float = 1, share: float = SCORED_SHARE
    ) -> float | None:
        """Over the last `share` of the frames, when the runs were `at` a share of their length."""
        scores = []
        for status in statuses:
            length = status.frames * (status.total_iterations or 0) / max(status.iteration, 1)
            frames = min(at * length, status.frames)
            track = read_track(Run(status.path), self.search.score.key)
            if track is None or track.frames[0] > frames:
                return None
            scores.append(track.score(frames, share))
        return fmean(scores)

    @property
    def _first_run(self) -> Run | None:
        names = (name for each in self.search.candidates for name in each.runs)
        return next(map(self.members.run, filter(self.members.exists, names)), None)

    def _size(self, variant: Variant) -> Size | None:
        if variant.config.launcher.name != "local":
            return None
        if (build := shaping(variant.config)) not in self._sizes:
            [self._sizes[build]] = sizes_of([variant])
        return self._sizes[build]

    def _leader(self) -> int | None:
        """By the confirmed scores, where there are any."""
        search = self.search
        scored = [each for each in search.ranked() if each.score is not None]
        best = max(scored, key=lambda each: search.merit(each.confirmed), default=None)
        return next((n for n, each in enumerate(search.candidates) if each is best), None)

    def _finalists(self) -> list[Candidate]:
        finished = (
            x for x in self.search.ranked() if x.state == "finished" and x.score is not None
        )
        return list(finished)[: self.search.confirm]

    def _confirm(self) -> bool:
        """The best of many noisy scores is partly luck, so the best few go again on fresh seeds."""
        done = True
        for candidate in self._finalists():
            if not candidate.confirming:
                candidate.confirming = self.new_ids(FRESH_SEEDS)
                self.save()
            if not all(map(self.members.exists, candidate.confirming)):
                config, swept = self.winning_config(candidate), candidate.overrides
                self.make_runs(candidate.confirming, config, swept, FRESH_SEEDS_OFFSET)
                for name in candidate.confirming:
                    self.members.run(name).change_labels(note=f"confirms {candidate.runs[0]}")
            statuses = self.statuses(candidate.confirming)
            if statuses is None or not all(each.state.ended for each in statuses):
                done = False
            elif all(each.state is State.FINISHED for each in statuses):
                candidate.confirmed = self.mean_score(statuses)
        return done

    def _finish(self) -> None:
        search, candidates = self.search, self.search.candidates
        if (best := self._leader()) is None:
            cause = next((x.error for x in candidates if x.error), None)
            cause = cause or f"None measured {search.score.key}."
            search.state, search.error = "failed", f"No trial has a score. {cause}"
            return
        search.best = best
        names = (name for x in candidates if x.state == "finished" for name in x.runs)
        samples = [read_sample(self.members.run(name), name, search.score.key) for name in names]
        search.notes = list(unequal_tasks(samples, math.inf))
        values = self.winning_config(candidates[best]).plain()
        write_whole(self.folder.best_path, yaml.safe_dump(values, sort_keys=False))
        search.state = "finished"
