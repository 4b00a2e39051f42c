"""Collecting with the policies, the simulator and the rollout in one capture.

A whole stretch of steps is sent before the host looks at any. The first that the device can't take
by itself, and so all after it, changes nothing. The host takes that one, with the same actions.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marltui.learner.acceleration.capture import Capturer
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.collection import Acted, Carried, Collector, UnderWay, records_of
from marltui.learner.data.experience import Decision
from marltui.learner.data.rollout import Rollout
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.noise import DrawnAhead
from marltui.learner.tensors import Tensors, leaves, map_tensors

Decided = tuple[Acted, Tensors]
"""With each policy's outputs."""


class OnDeviceCollector(Collector):
    def __init__(
        self,
        env: GroupedEnv,
        algorithms: Mapping[str, Algorithm],
        carried: Carried | None,
        capturer: Capturer,
    ) -> None:
        super().__init__(env, algorithms, carried)
        self._algorithms, self.run_step = algorithms, capturer
        self._rollout: Rollout | None = None
        self._has_had_a_stretch = False
        # What a capture reads and writes has to stay in place.
        self._time = torch.zeros(1, dtype=torch.long, device=env.device)
        self._going = torch.ones((), dtype=torch.bool, device=env.device)
        self._in_place = map_tensors(_copy, self.carried)
        self._latest: Any = None
        """What was decided for the last step that was tried while the stretch was going."""
        self._noise, self._made_for = DrawnAhead(self._time, 1), object()

    def _fill(self, n_steps: int, safe_point: Callable[[], None]) -> Rollout:
        if any(algorithm.warming_up for algorithm in self._algorithms.values()):
            return super()._fill(n_steps, safe_point)
        self._begin(n_steps)
        n_done, ahead = 0, n_steps
        while n_done < n_steps:
            safe_point()
            stretch = self._rollout and self.env.begin_stretch(min(ahead, n_steps - n_done))
            if not stretch:
                self._time.fill_(n_done)
                decided = self.run_step(self._decide, self._episodes)
            else:
                n_done += (n_taken := self._play_stretch(*stretch, safe_point))
                ahead = 2 * (n_taken + 1)  # since what comes after a stop is wasted
                if n_taken == stretch.n_steps:
                    continue
                self._check({name: each.view for name, each in self._episodes.items()})
                decided = map_tensors(_copy, self._latest)
            self._finish_on_host(decided, n_steps)
            n_done += 1
        rollout = self._rollout
        assert rollout is not None, "a batch has steps"
        if not self._has_had_a_stretch:  # so no capture needs it, and it may hold many images
            self._rollout = None
        return rollout

    def _begin(self, n_steps: int) -> None:
        if (made_for := (n_steps, self.run_step.layout())) != self._made_for:
            self._made_for, self._rollout = made_for, None
            self._noise = DrawnAhead(self._time, n_steps)
            self.run_step.captures.clear()
        self._noise.renew()
        if self._rollout is not None:
            self._rollout.begin()
        for algorithm in self._algorithms.values():
            algorithm.prepare_to_act()

    def _play_stretch(self, kind: Hashable, n_steps: int, safe_point: Callable[[], None]) -> int:
        """Returns how many of the steps were taken."""
        rollout = self._rollout
        assert rollout is not None, "the host takes the first step"
        self._has_had_a_stretch = True
        rollout.make_room()
        map_tensors(Tensor.copy_, self._in_place, self.carried)
        self._going.fill_(True)
        options, step = (kind, rollout.width), None
        for _ in range(n_steps):
            safe_point()
            if step := step or self.run_step.ready((options, ())):
                step.replay()
            else:
                self.run_step(partial(self._try_step, rollout), (), *options)
            if self._going.is_cpu and not self._going:  # asking a GPU would mean waiting for it
                break
        self._episodes, self._lengths = map_tensors(_copy, self._in_place)
        return self.env.end_stretch()

    def _finish_on_host(self, decided: Decided, n_steps: int) -> None:
        acted, outputs = decided
        for name, algorithm in self._algorithms.items():
            algorithm.check_outputs(outputs[name], self.view_of(name))
        played = self._carry_out(acted)
        if self._rollout is None:
            self._rollout, self._latest = Rollout(*played, n_steps), map_tensors(_copy, decided)
        self._rollout.make_room()
        self._rollout.write(*played, taken=True)

    def _decide(self, episodes: dict[str, UnderWay]) -> Decided:
        acted, outputs = {}, {}
        with self._noise.in_use():
            for name, algorithm in self._algorithms.items():
                view, rnn_state, _ = episodes[name]
                action, log_prob, after, outputs[name] = algorithm.decide(
                    (view, rnn_state), "explore"
                )
                acted[name] = Decision(action, log_prob, rnn_state), after
        return acted, outputs

    def _try_step(self, rollout: Rollout, _inputs: Any, *_options: Hashable) -> tuple[()]:
        before = self._in_place
        self._time.copy_(rollout.time)
        acted, outputs = decided = self._decide(before.episodes)
        _assign(self._latest, decided, self._going)
        seen = [each.view.observation for each in before.episodes.values()]
        is_sound = torch.stack([x.sum() for x in leaves([outputs, seen])]).sum().isfinite()
        actions = {name: decision.action for name, (decision, _) in acted.items()}
        may_step = self._going & is_sound & rollout.has_room()
        outcomes, over, views, taken = self.env.step_on_device(actions, may_step)
        outcomes, tally, carried = self._after(before, acted, outcomes, over, views)
        rollout.write(records_of(before, acted, outcomes), tally, taken)
        _assign(before, carried, taken)
        self._going.copy_(taken)
        return ()


def _assign(nest: Any, values: Any, only_if: Tensor) -> None:
    for own, new in zip(leaves(nest), leaves(values), strict=True):
        if own.numel() and new is not own:
            torch.where(only_if, new, own, out=own)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
