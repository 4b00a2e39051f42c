"""Playing the envs with the groups' policies.

TorchRL's collector is not used: it has no place to pause within a batch, and stores every
observation twice.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from marltui.learner.data.episodes import Tally, is_last_step
from marltui.learner.data.experience import Decision
from marltui.learner.data.inputs import Inputs
from marltui.learner.data.rollout import Batch, Rollout, StepRecord
from marltui.learner.envs.grouped import GroupedEnv, Outcome, View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.noise import DrawnAhead
from marltui.learner.optim.non_finite import require_finite
from marltui.learner.tensors import (
    Tensors,
    detached,
    either,
    leaves,
    move,
    only_where,
    restructure,
    send,
)

Acting = Literal["explore", "sample", "greedy"]
"""As in training; from the policy without exploration noise; or its most likely action."""


class Actor(Protocol):
    """Whoever plays a group."""

    spec: GroupSpec
    inputs: Inputs
    device: torch.device
    info_in_rows: list[str]

    @property
    def rnn_state_size(self) -> int: ...

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]: ...


class UnderWay(NamedTuple):
    """A group's episodes under way. Tensors are `[envs, agents, ...]`."""

    view: View
    rnn_state: Tensor
    returns: Tensor


class Carried(NamedTuple):
    """From one step to the next."""

    episodes: dict[str, UnderWay]
    lengths: Tensor


Acted = dict[str, tuple[Decision, Tensor]]
"""By group, its decision and its RNN state after the step."""
Played = tuple[dict[str, StepRecord], Tally]


def records_of(
    before: Carried, acted: Acted, outcomes: dict[str, Outcome]
) -> dict[str, StepRecord]:
    return {k: StepRecord(before.episodes[k].view, acted[k][0], x) for k, x in outcomes.items()}


def _given(outcome: Outcome, key: str) -> Tensor:
    if (values := outcome.info.get(key)) is None:
        return torch.zeros_like(outcome.reward)
    return values.where(values.isfinite(), 0)


class Collector:
    def __init__(
        self, env: GroupedEnv, actors: Mapping[str, Actor], carried: Carried | None = None
    ) -> None:
        """The collector goes on with any episodes that are `carried` over from another."""
        self.env, self._actors = env, actors
        if carried is None:
            self.begin_anew()
        else:
            self._episodes, self._lengths = carried

    @property
    def carried(self) -> Carried:
        return Carried(self._episodes, self._lengths)

    def begin_unplayed_anew(self) -> None:
        """Reset the envs that have had no step yet, so that they get the task's new settings."""
        if (unplayed := self._lengths == 0).any():
            for name, view in self.env.reset(unplayed).items():
                shown, episodes = self._actors[name].inputs.shown(view), self._episodes[name]
                self._episodes[name] = episodes._replace(
                    view=either(unplayed, shown, episodes.view)
                )

    def begin_anew(self) -> None:
        """Drop the episodes under way."""
        views, episodes = self.env.reset_all(), {}
        self._check(views)
        for name, view in views.items():
            zeros = torch.zeros_like(view.alive, dtype=torch.float)
            rnn_state = zeros.new_zeros(*zeros.shape, self._actors[name].rnn_state_size)
            episodes[name] = UnderWay(self._actors[name].inputs.shown(view), rnn_state, zeros)
        self._episodes, self._lengths = (
            episodes,
            torch.zeros(self.env.n_envs, device=self.env.device),
        )

    def view_of(self, group: str) -> View:
        return self._episodes[group].view

    def forget(self, group: str, agents: list[int]) -> None:
        self._episodes[group].rnn_state[:, agents] = 0

    def collect(
        self, n_steps: int, safe_point: Callable[[], None], with_grad: bool = False
    ) -> Batch:
        """`with_grad` keeps the batch's graph, through the policies and a simulator that allows."""
        with torch.set_grad_enabled(with_grad):
            batch = self._fill(n_steps, safe_point).finish(self.env.settings.task.max_steps)
        self.env.end_batch()
        if with_grad:
            self.env.detach()
            self._episodes = detached(self._episodes)
        return batch

    def play(self, acting: Acting) -> Played:
        """Take one step in every env, and begin a new episode where one ends."""
        acted = {}
        for name, actor in self._actors.items():
            view, rnn_state = self._episodes[name][:2]
            if actor.device == self.env.device:
                acted[name] = actor.act(view, rnn_state, acting)
            else:
                view, rnn_state = send((view, rnn_state), actor.device)
                acted[name] = move(actor.act(view, rnn_state, acting), self.env.device)
        return self._carry_out(acted)

    def _fill(self, n_steps: int, safe_point: Callable[[], None]) -> Rollout:
        rollout, noise = None, DrawnAhead(time := torch.zeros(1, dtype=torch.long), n_steps)
        for step in range(n_steps):
            safe_point()
            time.fill_(step)
            with noise.in_use():
                played = self.play("explore")
            rollout = rollout or Rollout(*played, n_steps)
            rollout.make_room()
            rollout.write(*played, taken=True)
        assert rollout is not None, "a batch has steps"
        return rollout

    def _carry_out(self, acted: Acted) -> Played:
        outcomes, over = self.env.step({name: each[0].action for name, each in acted.items()})
        views = self._checked_views(outcomes, acted)
        if over.any():
            self._check(views := self.env.reset(over))
        outcomes, tally, carried = self._after(before := self.carried, acted, outcomes, over, views)
        self._episodes, self._lengths = carried
        return records_of(before, acted, outcomes), tally

    def _after(
        self,
        before: Carried,
        acted: Acted,
        outcomes: dict[str, Outcome],
        over: Tensor,
        views: dict[str, View],
    ) -> tuple[dict[str, Outcome], Tally, Carried]:
        """Add a step to the episodes under way. `views` are from after any resets."""
        tally, ended = Tally(over, before.lengths + 1, {}, {}, {}, {}, {}, {}), over[:, None]
        shown, episodes = {}, {}
        for name, outcome in outcomes.items():
            (view, _, returns), (decision, rnn_state) = before.episodes[name], acted[name]
            tally.returns[name] = returns = returns + outcome.reward.detach()
            tally.info[name] = outcome.info
            tally.last[name] = is_last_step(view, outcome, over)
            tally.alive[name] = view.alive
            inputs = self._actors[name].inputs
            past = inputs.past_after(view, decision.action)
            info = {key: _given(outcome, key) for key in self._actors[name].info_in_rows}
            shown[name] = outcome._replace(view=inputs.shown(outcome.view, past), info=info)
            view = inputs.shown(views[name], {k: only_where(~over, x) for k, x in past.items()})
            if rnn_state.numel():
                rnn_state = rnn_state.masked_fill(ended[..., None], 0)
            episodes[name] = UnderWay(view, rnn_state, returns.masked_fill(ended, 0))
        return shown, tally, Carried(episodes, tally.length.masked_fill(over, 0))

    def _checked_views(self, outcomes: dict[str, Outcome], acted: Acted) -> dict[str, View]:
        views = {name: outcome.view for name, outcome in outcomes.items()}
        rewards = {name: outcome.reward for name, outcome in outcomes.items()}
        self._check(views, rewards, {name: decision for name, (decision, _) in acted.items()})
        return views

    def _check(
        self,
        views: dict[str, View],
        rewards: Tensors | None = None,
        decisions: dict[str, Decision] | None = None,
    ) -> None:
        """A value that isn't finite stops here, before it can reach a network or a buffer."""
        for name, view in views.items():
            given = dict(view.observation)
            given |= {f"global {key}": x for key, x in view.state.items()}
            given |= {"reward": rewards[name]} if rewards else {}
            cause = decisions and (self._episodes[name].view, decisions[name].action)
            require_finite(self._actors[name].spec, given, {"gave": given, "after": cause})

    def state_dict(self) -> dict[str, Any] | None:
        if (env := self.env.state_dict()) is None:
            return None
        return {"env": env, "episodes": leaves(self._episodes), "lengths": self._lengths}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        stored = [tensor.to(self.env.device, copy=True) for tensor in state["episodes"]]
        self._episodes = restructure(self._episodes, stored)
        self._lengths = state["lengths"].to(self.env.device, copy=True)
