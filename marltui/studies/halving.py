"""`tpe` and `random`: candidates one after another, of which the weak are stopped early.

The method is asynchronous successive halving (Li et al., 2020). Optuna's pruner keeps its rungs in
its own storage, and here the search's record is the only one.
"""

import math
from collections.abc import Sequence

from marltui.config.commands import Stop
from marltui.errors import UsageError, one_line
from marltui.hardware.cores import allowed_cores
from marltui.runs.control.status import Status
from marltui.runs.state.records import State
from marltui.runs.studies import Candidate, StudyRequest
from marltui.studies import sampling
from marltui.studies.search import SearchController

# At these shares of its length, a candidate goes on only if it is in the best third so far.
RUNGS, KEPT = (1 / 9, 1 / 3), 1 / 3
# A rung is early, so its score takes in more of the run than a final one does.
RUNG_SHARE = 0.3
# Any sooner, a score is mostly the luck of an iteration or two. So only the last rung judges then.
LEAST_ITERATIONS = 10
AT_ONCE_ON_SLURM = 8


class Halving(SearchController):
    def advance(self, request: StudyRequest) -> bool:
        search = self.search
        for candidate in self._going():
            self._follow(candidate, within_budget=self.has_budget(request))
        while len(search.candidates) < request.trials and self.has_budget(request):
            if (going := self._going()) and len(going) * search.seeds >= self._room(going[0]):
                break
            values = sampling.draw(search, self.ranges, self.base_seed)
            search.candidates.append(Candidate(values=values, runs=self.new_ids(search.seeds)))
            self.save()
            self._follow(search.candidates[-1], within_budget=True)
        return not self._going()

    def _going(self) -> list[Candidate]:
        return [each for each in self.search.candidates if each.state == "running"]

    def _room(self, candidate: Candidate) -> int:
        """How many runs may go at once. TPE would draw any more without what it could know."""
        launcher = self.members.run(candidate.runs[0]).config()["launcher"]
        usual = allowed_cores() if launcher["name"] == "local" else AT_ONCE_ON_SLURM
        return int(launcher["max_parallel"] or usual)

    def _follow(self, candidate: Candidate, within_budget: bool) -> None:
        try:
            if not all(map(self.members.exists, candidate.runs)):
                self.make_runs(candidate.runs, self.config_for(candidate), candidate.overrides)
        except UsageError as error:  # values that are each allowed may not go together
            candidate.state, candidate.error = "failed", one_line(error)
            return
        if (statuses := self.statuses(candidate.runs)) is None:
            return
        candidate.frames = sum(each.frames for each in statuses)
        candidate.error = next((each.error for each in statuses if each.state.ended_badly), None)
        self._climb(candidate, statuses)
        if all(each.state.ended for each in statuses):
            finished = all(each.state is State.FINISHED for each in statuses)
            candidate.score = None if candidate.error else self.mean_score(statuses)
            candidate.state = "failed" if candidate.error else "finished" if finished else "stopped"
        elif candidate.error or candidate.weak or not within_budget:
            self.members.send((each.id for each in statuses), Stop())

    def _climb(self, candidate: Candidate, statuses: Sequence[Status]) -> None:
        """A rung's score is read where the rung was, however far the run has come since."""
        done = min(each.iteration / (each.total_iterations or math.inf) for each in statuses)
        for rung in range(len(candidate.rungs), len(RUNGS)):
            if candidate.weak or done < RUNGS[rung]:
                return
            iterations = RUNGS[rung] * (statuses[0].total_iterations or 0)
            judges = iterations >= LEAST_ITERATIONS or rung == len(RUNGS) - 1
            score = self.mean_score(statuses, RUNGS[rung], RUNG_SHARE) if judges else None
            rivals = (each.rungs[rung] for each in self.search.candidates if each.rungs[rung:])
            scores = [each for each in (*rivals, score) if each is not None]
            ahead = sum(self.search.merit(each) > self.search.merit(score) for each in scores)
            candidate.weak = score is not None and ahead >= math.ceil(KEPT * len(scores))
            candidate.rungs.append(score)
