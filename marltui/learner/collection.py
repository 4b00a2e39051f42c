"""Playing the envs with the groups' policies.

TorchRL's collector is not used: it has no place to pause within a batch, and stores every
observation twice.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.experience import Experience, StepRecord, lay_out
from marltui.learner.tensors import leaves, move, refill


class Played(NamedTuple):
    """One step of every env."""

    records: dict[str, StepRecord]
    episode_over: Tensor
    returns: dict[str, Tensor]
    """`[envs, agents]`: each episode's return up to and including this step."""


class Batch(NamedTuple):
    experience: dict[str, Experience]
    returns: dict[str, Tensor]
    """`[episodes, agents]`, for the episodes that ended in this batch."""


class Collector:
    def __init__(self, env: GroupedEnv) -> None:
        self.env = env
        self._views = env.reset(torch.ones(env.n_envs, dtype=torch.bool, device=env.device))
        self._returns = {
            name: torch.zeros_like(view.alive).float() for name, view in self._views.items()
        }

    @torch.no_grad()
    def collect(
        self, groups: Mapping[str, Algorithm], n_steps: int, safe_point: Callable[[], None]
    ) -> Batch:
        steps = []
        for _ in range(n_steps):
            safe_point()
            steps.append(self.play(groups))
        over = torch.stack([step.episode_over for step in steps], 1)
        return Batch(
            {name: lay_out([step.records[name] for step in steps], over) for name in groups},
            {name: torch.stack([step.returns[name] for step in steps], 1)[over] for name in groups},
        )

    def play(self, groups: Mapping[str, Algorithm], *, greedy: bool = False) -> Played:
        """Take one step in every env, and begin a new episode where one ends."""
        decisions = {
            name: move(group.act(move(self._views[name], group.device), greedy), self.env.device)
            for name, group in groups.items()
        }
        outcomes, over = self.env.step({name: each.action for name, each in decisions.items()})
        records = {
            name: StepRecord(self._views[name], decisions[name], outcomes[name]) for name in groups
        }
        returns = {name: self._returns[name] + outcomes[name].reward for name in groups}

        self._returns = {
            name: total.masked_fill(over[:, None], 0) for name, total in returns.items()
        }
        self._views = {name: outcome.view for name, outcome in outcomes.items()}
        if over.any():
            self._views = self.env.reset(over)
        return Played(records, over, returns)

    def state_dict(self) -> dict[str, Any]:
        return {"env": self.env.state_dict(), "episodes": leaves((self._views, self._returns))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        self._views, self._returns = refill((self._views, self._returns), state["episodes"])
