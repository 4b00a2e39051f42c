"""What every search does: keep within its limits, confirm its best few, and write their config.

Each decision is written down before it is carried out, and each step carries out whatever is
written and not done. So a controller can be killed anywhere, and no candidate is lost or repeated.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean

import yaml

from marltui.client.commands import discard
from marltui.client.create import Draft
from marltui.client.sources import with_pinned
from marltui.client.sweep import Member
from marltui.config.commands import Stop
from marltui.config.composing.compose import compose
from marltui.config.composing.ranges import split_ranges
from marltui.config.composing.sweep import Variant
from marltui.config.schema import Config, shaping
from marltui.launchers.local.claims import Size, sizes_of
from marltui.reports.samples import SCORED_SHARE, read_sample, read_track, unequal_tasks
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.runs.storage.files import write_whole
from marltui.runs.studies import Candidate, Search, StudyFolder, StudyRequest
from marltui.studies.members import Members
from marltui.studies.project import Project
from marltui.studies.scores import default_score

FRESH_SEEDS = 3
EVALUATIONS = 10
# The confirming runs' seeds lie past those of any candidate.
FRESH_SEEDS_OFFSET = 1000


class SearchController(ABC):
    def __init__(self, folder: StudyFolder, search: Search, save: Callable[[], None]) -> None:
        self.folder, self.search, self.save = folder, search, save
        self.members, self.project = Members(search), Project(folder, search)
        self._configs: dict[tuple[str, ...], Config] = {}
        self.ranges, self._plain = split_ranges([*search.ranges, *search.overrides])
        self._sizes: dict[str, Size] = {}
        self._last_step = time.monotonic()

    @abstractmethod
    def advance(self, request: StudyRequest) -> bool:
        """Take a step, and return whether the candidates have all ended."""

    def winning_config(self, candidate: Candidate) -> Config:
        return self.config_for(candidate)

    def step(self) -> None:
        search, request, now = self.search, self.folder.request(), time.monotonic()
        search.seconds += (now - self._last_step) * (request.state == "running")
        self._last_step = now
        if request.state == "stopped":
            self.members.send((x for each in search.candidates for x in each.runs), Stop())
            search.best = self._leader()
        elif request.state == "running":
            search.best = None
            self._settle_score()
            ended = self.advance(request) and self._settle_score()
            if ended and self._confirm() and self.folder.request() == request:
                self._finish()
                return
        search.state = request.state

    @cached_property
    def base_seed(self) -> int:
        lowest = {each.key: each.extremes[0] for each in self.ranges}
        return self.config_for(Candidate(values=lowest, runs=[])).seed

    def new_ids(self, count: int) -> list[str]:
        search, names = self.search, list[str]()
        while len(names) < count:
            names += filter(self.members.is_free, [f"{search.name}-{search.n_runs:03}"])
            search.n_runs += 1
        return names

    def renew(self, names: list[str]) -> None:
        """Give a new id to each run that is yet to be made, if another run has taken its own."""
        for place, name in enumerate(names):
            if not (self.members.exists(name) or self.members.is_free(name)):
                [names[place]] = self.new_ids(1)
                self.save()

    def has_budget(self, request: StudyRequest) -> bool:
        frames = sum(candidate.frames for candidate in self.search.candidates)
        timely = request.hours is None or self.search.seconds < 3600 * request.hours
        return timely and (request.frames is None or frames < request.frames)

    def config_for(self, candidate: Candidate) -> Config:
        search = self.search
        given = (*self._plain, *candidate.overrides, f"experiment.score='{search.score.key}'")
        if given not in self._configs:
            with self.project.as_it_was():
                config = compose(given, self.folder.path / search.file if search.file else None)
            self._configs[given] = _measuring(with_pinned(config, search.sources))
        return self._configs[given]

    def make_runs(
        self, names: list[str], config: Config, swept: Sequence[str], seed_offset: int = 0
    ) -> None:
        """Make the runs that aren't there yet, each on a seed of its own."""
        members = {}
        self.renew(names)
        for seed, name in enumerate(names, config.seed + seed_offset):
            if not self.members.exists(name):
                draft = Draft(config.model_copy(update={"seed": seed}), keeper=self.project.keeper)
                variant = Variant([*swept, f"seed={seed}"], draft.config)
                members[name] = Member.of(variant, self._size(variant), draft)
        self.members.make(members)

    def statuses(self, names: Sequence[str]) -> list[Status] | None:
        """None once the search is paused or stopped, which would pass for the runs' own doing."""
        statuses = [self.members.status(name) for name in names]
        return statuses if self.folder.request().state == "running" else None

    def mean_score(
        self, statuses: Sequence[Status], at: float = 1, share: float = SCORED_SHARE
    ) -> float | None:
        """The score over the last `share` of the frames, when the runs were `at` a share of theirs.

        At their end it comes from their final evaluations, if they all have one.
        """
        finals = [x.final.value_of(self.search.score.key) if x.final else None for x in statuses]
        if at == 1 and None not in finals:
            self.search.by_final = True
            return fmean(x for x in finals if x is not None)
        scores = []
        for status in statuses:
            length = status.frames * (status.total_iterations or 0) / max(status.iteration, 1)
            frames = min(at * length, status.frames)
            track = read_track(Run(status.path), self.search.score.key)
            if track is None or track.frames[0] > frames:
                return None
            scores.append(track.score(frames, share))
        return fmean(scores)

    def _settle_score(self) -> bool:
        """If the sides turn out to be opposed, start over on another score and return False."""
        search = self.search
        runs = search.members() if search.score_is_open else []
        finished = any(run.status().state is State.FINISHED for run in runs)
        opposed = next((x for x in (run.progress() for run in runs) if x.opposed), None)
        search.score_is_open &= not (finished or opposed)
        if opposed is None:
            return True
        search.score.key = default_score(opposed)
        discard(runs)
        search.candidates, search.identities, search.n_runs = [], {}, 0
        self.save()
        return False

    def _size(self, variant: Variant) -> Size | None:
        if variant.config.launcher.name != "local":
            return None
        if (build := shaping(variant.config)) not in self._sizes:
            with self.project.as_it_was():
                [self._sizes[build]] = sizes_of([variant])
        return self._sizes[build]

    def _leader(self) -> int | None:
        """The best candidate's index, by the confirmed scores where there are any."""
        search = self.search
        scored = [each for each in search.ranked() if each.score is not None]
        best = max(scored, key=lambda each: search.merit(each.confirmed), default=None)
        return next((n for n, each in enumerate(search.candidates) if each is best), None)

    def _finalists(self) -> list[Candidate]:
        scored = (each for each in self.search.ranked() if each.score is not None)
        return [each for each in scored if each.state == "finished"][: self.search.confirm]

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
            search.state, search.error = "failed", f"No candidate has a score. {cause}"
            return
        search.best = best
        names = (name for x in candidates if x.state == "finished" for name in x.runs)
        samples = [
            read_sample(self.members.run(name), name, search.score.key)
            for name in filter(self.members.exists, names)
        ]
        search.notes = list(unequal_tasks(samples, math.inf))
        values = self.winning_config(candidates[best]).plain()
        write_whole(self.folder.best_path, yaml.safe_dump(values, sort_keys=False))
        search.state = "finished"


def _measuring(config: Config) -> Config:
    """A score against random players may be the search's own choice, so it turns evaluation on."""
    if "_vs_random" not in (config.experiment.score or ""):
        return config
    iterations = config.iterations_left(0, 0)
    every = max(iterations // EVALUATIONS, 1) * config.frames_per_iteration
    interval = min(config.experiment.evaluation_interval, every)
    return config.with_experiment(evaluation=True, evaluation_interval=interval)
