"""Collecting with the policies and the simulator in one capture, where the envs allow it.

On a GPU, many steps are sent before the host looks at any. The first that the envs couldn't take by
themselves, and so all after it, has changed nothing. That one is then taken in the usual way.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.collection import Acted, Carried, Collector, Played
from marltui.learner.data.episodes import Tally
from marltui.learner.data.experience import Decision
from marltui.learner.envs.grouped import GroupedEnv, Outcome
from marltui.learner.tensors import StepRunner, Tensors

STEPS_AHEAD = {"cpu": 1, "cuda": 32}


class Attempt(NamedTuple):
    acted: Acted
    outputs: Tensors
    """The policies'."""
    outcomes: dict[str, Outcome]
    tally: Tally
    carried: Carried
    taken: Tensor
    sound: Tensor
    """It was taken, and all of its numbers are finite."""


class UnattendedCollector(Collector):
    def __init__(
        self,
        env: GroupedEnv,
        groups: Mapping[str, Algorithm],
        carried: Carried | None,
        run: StepRunner,
    ) -> None:
        super().__init__(env, groups, carried)
        self._algorithms, self.run_step = groups, run
        self._yes = torch.ones((), dtype=torch.bool, device=env.device)

    def _explore(self, n_steps: int, safe_point: Callable[[], None]) -> Iterator[Played]:
        """The first step goes through `act`, which takes up this batch's rate of exploration."""
        ahead = most = STEPS_AHEAD[self.env.device.type]
        warming_up = any(group.warming_up for group in self._algorithms.values())
        n_plain = n_steps if warming_up else 1
        yield from super()._explore(n_plain, safe_point)
        n_steps -= n_plain
        while n_steps:
            safe_point()
            if (kind := self.env.unattended_kind()) is None:
                played = [self.play("explore")]
            else:
                played = list(self._play_ahead(min(ahead, n_steps), kind))
                ahead = min(2 * len(played), most)
            n_steps -= len(played)
            yield from played

    def _play_ahead(self, n_steps: int, kind: Hashable) -> Iterator[Played]:
        attempts, carried, sound = [], self.carried, self._yes
        for _ in range(n_steps):
            attempts.append(attempt := self.run_step(self._attempt, (carried, sound), kind))
            carried, sound = attempt.carried, attempt.sound
        for attempt in attempts if sound else takewhile(lambda x: x.sound, attempts):
            yield self._record(attempt.acted, attempt.outcomes, attempt.carried), attempt.tally
        if not sound:
            yield self._attend_to(next(each for each in attempts if not each.sound))

    def _attend_to(self, attempt: Attempt) -> Played:
        """With the same actions. New ones would make whatever needs attending to happen less."""
        for name, group in self._algorithms.items():
            group.check_outputs(attempt.outputs[name], self.view_of(name))
        if not attempt.taken:
            return self._carry_out(attempt.acted)
        self._checked_views(attempt.outcomes, attempt.acted)
        self._check({name: each.view for name, each in attempt.carried.episodes.items()})
        return self._record(attempt.acted, attempt.outcomes, attempt.carried), attempt.tally

    def _attempt(self, given: tuple[Carried, Tensor], _kind: Hashable) -> Attempt:
        (before, only_if), acted, outputs = given, {}, {}
        for name, group in self._algorithms.items():
            view, rnn_state, _ = before.episodes[name]
            action, log_prob, after, outputs[name] = group.decide((view, rnn_state), "explore")
            acted[name] = Decision(action, log_prob, rnn_state), after
        actions = {name: decision.action for name, (decision, _) in acted.items()}
        outcomes, over, views, taken = self.env.step_unattended(actions, only_if)
        numbers = [*outputs.values()]
        for name, outcome in outcomes.items():
            numbers += [outcome.reward, *outcome.view.observation.values()]
            numbers += views[name].observation.values()
        total = torch.cat([x.flatten() for x in numbers]).sum()
        outcomes, tally, carried = self._after(before, acted, outcomes, over, views)
        return Attempt(acted, outputs, outcomes, tally, carried, taken, taken & total.isfinite())
