"""`pbt`: population-based training (Jaderberg et al., 2017), out of forks and live changes.

All runs train to the end of a round, and finish there. Then the worst quarter give their places to
forks of the best quarter, with nudged settings, and the others are resumed. So a population can be
larger than the machine, and the outcome doesn't depend on which run was quicker.
"""

import math
import random
from collections.abc import Sequence

from marltui.client.fork import draft_fork
from marltui.client.replay import replay_config
from marltui.client.sweep import Member
from marltui.config import live
from marltui.config.commands import Resume, Stop
from marltui.config.composing.validation import validate
from marltui.config.dotted import is_sharing, key_of
from marltui.config.schema import Config
from marltui.errors import UsageError, one_line
from marltui.launchers.local.claims import claim_on_resume
from marltui.runs.state.records import State
from marltui.runs.studies import Candidate, StudyRequest
from marltui.studies import sampling
from marltui.studies.search import SearchController

REPLACED = 0.25
_LENGTH = "experiment.max_n_iters"


class Population(SearchController):
    def advance(self, request: StudyRequest) -> bool:
        search = self.search
        while len(search.candidates) < request.trials and search.round == 1:
            values = sampling.draw(search, self.ranges, self.base_seed)
            search.candidates.append(Candidate(values=values, runs=self.new_ids(1)))
            self.save()
        for candidate in search.candidates if self.has_budget(request) else ():
            if candidate.weak:  # it ran out of budget, which has been raised since
                candidate.state, candidate.weak, candidate.confirming = "running", False, []
                self.members.send(candidate.runs, Resume(same_code=True))
        going = [each for each in search.candidates if each.state == "running"]
        for candidate in going:  # forks first, since a parent that goes on prunes its checkpoints
            self._make(candidate)
        for candidate in going if self.has_budget(request) else ():
            self._resume(candidate)
        for candidate in going:
            self._follow(candidate, self.has_budget(request))
        if any(each.state == "running" for each in search.candidates):
            return False
        fit = [each for each in search.candidates if each.state == "finished"]
        if search.round == search.rounds or not fit or not self.has_budget(request):
            return True
        self._breed(fit)
        return False

    def winning_config(self, candidate: Candidate) -> Config:
        """The config of the candidate's first ancestor, with every change since as a schedule."""
        if (winner := self.search.member(candidate.runs[0])) is None:
            raise UsageError(f"{candidate.runs[0]} is gone, and only it had the winning schedule.")
        values, _ = replay_config(winner)
        for entry in values["schedule"]:
            (entry.get("set") or {}).pop(_LENGTH, None)
        kept = [entry for entry in values["schedule"] if entry.get("set") != {}]
        return validate(values | {"schedule": kept})

    def _end_of(self, config: Config, number: int) -> int:
        return math.ceil(config.iterations_left(0, 0) * number / self.search.rounds)

    def _make(self, candidate: Candidate) -> None:
        self.renew(candidate.runs)
        [name] = candidate.runs
        if self.members.exists(name):
            return
        try:
            config, swept = self.config_for(candidate), candidate.overrides
            end = self._end_of(config, self.search.round)
            if candidate.parent is None:
                # As a change, since exploration and annealing go by the length at the launch.
                values = config.plain()
                values["schedule"].append({"iteration": 0, "set": {_LENGTH: end}})
                place = self.search.candidates.index(candidate)
                self.make_runs(candidate.runs, validate(values), swept, seed_offset=place)
                return
            if (parent := self.search.member(candidate.parent)) is None:
                raise UsageError(f"{candidate.parent}, which it was to be forked from, is gone.")
            changes = [text for text in swept if self._is_live(key_of(text), config)]
            draft = draft_fork(parent, None, [*changes, f"{_LENGTH}={end}"], same_code=True)
            claim = claim_on_resume(draft.config, parent.progress(), None)
            self.members.make({name: Member(draft, swept, claim)})
        except UsageError as error:
            candidate.state, candidate.error = "failed", one_line(error)

    def _resume(self, candidate: Candidate) -> None:
        status = self.members.status(candidate.runs[0])
        if status.state is State.FINISHED and status.iteration < (end := self._end(candidate)):
            self.members.send([status.id], Resume(overrides=[f"{_LENGTH}={end}"], same_code=True))

    def _end(self, candidate: Candidate) -> int:
        return self._end_of(self.config_for(candidate), self.search.round)

    def _follow(self, candidate: Candidate, within_budget: bool) -> None:
        if candidate.state != "running" or (statuses := self.statuses(candidate.runs)) is None:
            return
        [status] = statuses
        candidate.frames = candidate.frames_before + max(status.frames - candidate.inherited, 0)
        candidate.weak = not within_budget and status.iteration < self._end(candidate)
        if not status.state.ended:
            self.members.send([status.id] if candidate.weak else [], Stop())
        elif status.state.ended_badly:
            candidate.state, candidate.error, candidate.score = "failed", status.error, None
        else:
            reached = status.iteration >= self._end(candidate)
            candidate.state = "finished" if reached else "stopped"
            candidate.score = self.mean_score(statuses, share=0.5 / self.search.round)

    def _breed(self, fit: Sequence[Candidate]) -> None:
        """Replace the worst candidates, and any that failed, with forks of the best."""
        search, generator = self.search, random.Random(f"{self.base_seed} {self.search.round}")
        ranked = sorted(fit, key=lambda each: -self.search.merit(each.score))
        count = max(int(REPLACED * len(search.candidates)), 1)
        staying = ranked[: max(len(search.candidates) - count, 1)]
        for candidate in search.candidates:
            if not any(candidate is each for each in staying):
                parent = generator.choice(staying[:count])
                config = self.config_for(parent)
                candidate.values = parent.values | {
                    each.key: sampling.perturbed(parent.values[each.key], each, generator)
                    for each in self.ranges
                    if self._is_live(each.key, config)
                }
                candidate.parent, candidate.runs = parent.runs[0], self.new_ids(1)
                candidate.frames_before = candidate.frames
                candidate.inherited = self.members.run(parent.runs[0]).status().frames
            candidate.state, candidate.error = "running", None
            candidate.confirming, candidate.confirmed = [], None
        search.round += 1
        self.save()

    def _is_live(self, key: str, config: Config) -> bool:
        """Only live settings can be replayed by a schedule. A fork inherits the others."""
        if is_sharing(key):
            return True
        return live.is_live(key, config.plain()) and not key.startswith(("task.", "experiment.max"))
