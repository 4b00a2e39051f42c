"""Playing the envs with the groups' policies.

TorchRL's collector is not used: it has no place to pause within a batch, and stores every
observation twice.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from marltui.learner.data.episodes import Tally, along_time, is_last_step
from marltui.learner.data.experience import Decision, Experience, StepRecord, lay_out
from marltui.learner.envs.grouped import GroupedEnv, View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.optim.non_finite import require_finite
from marltui.learner.tensors import Tensors, detached, leaves, move, only_where, restructure, send

Acting = Literal["explore", "sample", "greedy"]
"""As in training; from the policy without exploration noise; or its most likely action."""


class Actor(Protocol):
    """Whoever plays a group."""

    spec: GroupSpec
    device: torch.device

    @property
    def rnn_state_size(self) -> int: ...

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]: ...


class UnderWay(NamedTuple):
    """A group's episodes under way. Tensors are `[envs, agents, ...]`."""

    view: View
    rnn_state: Tensor
    returns: Tensor


class Batch(NamedTuple):
    experience: dict[str, Experience]
    tally: Tally


class Collector:
    def __init__(self, env: GroupedEnv, groups: Mapping[str, Actor]) -> None:
        self.env, self._groups = env, groups
        self._episodes: dict[str, UnderWay] = {}
        self.begin_anew()

    def begin_anew(self) -> None:
        """Drop the episodes under way."""
        views = self.env.reset_all()
        self._check(views)
        self._lengths = torch.zeros(self.env.n_envs, device=self.env.device)
        for name, view in views.items():
            zeros = torch.zeros_like(view.alive, dtype=torch.float)
            rnn_state = zeros.new_zeros(*zeros.shape, self._groups[name].rnn_state_size)
            self._episodes[name] = UnderWay(view, rnn_state, returns=zeros)

    def view_of(self, group: str) -> View:
        return self._episodes[group].view

    def forget(self, group: str, agents: list[int]) -> None:
        self._episodes[group].rnn_state[:, agents] = 0

    def collect(
        self, n_steps: int, safe_point: Callable[[], None], with_grad: bool = False
    ) -> Batch:
        """`with_grad` keeps the batch's graph, through the policies and a simulator that allows."""
        steps: list[Tally] = []
        records: dict[str, list[StepRecord]] = {name: [] for name in self._groups}
        with torch.set_grad_enabled(with_grad):
            for _ in range(n_steps):
                safe_point()
                played, step = self.play("explore")
                steps.append(step)
                for name, record in played.items():
                    records[name].append(record)
            tally = along_time(steps)
            experience = {name: lay_out(records.pop(name), tally.over) for name in self._groups}
        self.env.end_batch()
        if with_grad:
            self.env.detach()
            self._episodes = detached(self._episodes)
        return Batch(experience, tally)

    def play(self, acting: Acting) -> tuple[dict[str, StepRecord], Tally]:
        """Take one step in every env, and begin a new episode where one ends."""
        before, decisions, rnn_states = self._episodes, {}, {}
        for name, group in self._groups.items():
            view, rnn_state = send(before[name][:2], group.device)
            decisions[name], rnn_states[name] = move(
                group.act(view, rnn_state, acting), self.env.device
            )
        outcomes, over = self.env.step({name: each.action for name, each in decisions.items()})
        views = {name: outcome.view for name, outcome in outcomes.items()}
        self._check(views, {name: outcome.reward for name, outcome in outcomes.items()}, decisions)
        if over.any():
            self._check(views := self.env.reset(over))

        self._episodes, records, tally = {}, {}, Tally(over, self._lengths + 1, {}, {}, {})
        self._lengths = only_where(~over, tally.length)
        for name, outcome in outcomes.items():
            records[name] = StepRecord(before[name].view, decisions[name], outcome)
            tally.returns[name] = returns = before[name].returns + outcome.reward.detach()
            tally.info[name] = outcome.info
            tally.last[name] = is_last_step(before[name].view, outcome, over)
            carried = (only_where(~over, rnn_states[name]), only_where(~over, returns))
            self._episodes[name] = UnderWay(views[name], *carried)
        return records, tally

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
            require_finite(self._groups[name].spec, given, {"gave": given, "after": cause})

    def state_dict(self) -> dict[str, Any] | None:
        if (env := self.env.state_dict()) is None:
            return None
        return {"env": env, "episodes": leaves(self._episodes), "lengths": self._lengths}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        stored = [tensor.to(self.env.device, copy=True) for tensor in state["episodes"]]
        self._episodes = restructure(self._episodes, stored)
        uncounted = torch.full_like(self._lengths, torch.nan)  # an older checkpoint has none
        self._lengths = state.get("lengths", uncounted).to(self.env.device, copy=True)
