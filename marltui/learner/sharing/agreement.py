"""Whether the agents of a shared policy want the same update, from the batch that they played.

An agent's wish is a policy gradient: its reward to come, times how its action departed from the
usual one, times what it saw. That needs no loss and no backward pass, so it suits any algorithm.
Wishes are multiplied only across different parts of the data, so noise averages to nothing.

Agents that see the same and are better off apart all have the same gradient, by symmetry. So
there is a second measure, of whether two agents earn more or less when they depart alike.
"""

from contextlib import suppress
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from marltui.config.sharing import MOST_PAIRED
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Experience, rows_at, spread_over
from marltui.learner.data.inputs import AGENT_ID
from marltui.learner.tensors import leaves, move, only_where

MOST_FEATURES, MOST_FRAMES, MOST_BYTES = 64, 1024, 8 * 2**20
# The evidence is that of so many iterations, each cut into so many parts.
WINDOW, PARTS = 10, 2
# The reward to come looks about five steps ahead. Further ones add more noise than signal.
DISCOUNT = 0.8
# In standard errors. With less evidence than this, an agreement is nearer 0 than ±1.
DOUBT = 3.0


class Agreement:
    def __init__(self) -> None:
        self._window: list[dict[str, Tensor]] = []

    @torch.no_grad()
    def measure(self, group: Algorithm, experience: Experience) -> dict[str, float]:
        """Before the group learns from this batch. It draws random numbers."""
        agents, blocks = group.spec.agents[:MOST_PAIRED], group.policy.blocks[:MOST_PAIRED]
        together = torch.tensor(blocks)[:, None] == torch.tensor(blocks)
        if not (together.fill_diagonal_(False).any() and _can_be_measured(group)):
            self._window = []
            return {}
        with suppress(torch.OutOfMemoryError):  # advice isn't worth the run
            if (sample := _sample(group, experience)) is not None:
                self._window = [*self._window[1 - WINDOW :], sample]
        if not self._window:
            return {}
        wishes = torch.cat([each["wishes"] for each in self._window])
        crowding, noise, likeness = (
            torch.stack([each[key] for each in self._window]).sum(0)
            for key in ("crowding", "noise", "likeness")
        )
        pairs = _pairs(wishes, -crowding / noise.sqrt().clamp_min(1e-12))
        values = {
            "agreement/{}": pairs[together].mean(),
            "sharing/{}/conflict": _conflict(wishes, together),
            "sharing/{}/crowding": crowding[together].sum() / (2 * noise[together].sum()).sqrt(),
            "sharing/{}/likeness": likeness[together].mean() / len(self._window),
        }
        name, table = group.spec.name, pairs.tolist()
        metrics = {key.format(name): x.nan_to_num(0, 0, 0).item() for key, x in values.items()}
        for a, b in combinations(range(len(agents)), 2):
            if blocks[a] == blocks[b]:
                metrics[f"agreement/{name}/{agents[a]}/{agents[b]}"] = table[a][b]
        return metrics

    def state_dict(self) -> list[dict[str, Tensor]]:
        return list(self._window)

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self._window = [{key: x.clone() for key, x in each.items()} for each in state]


def _can_be_measured(group: Algorithm) -> bool:
    """A user's own `choose` may count its calls."""
    repeatable = group.capturable or type(group).choose.__module__.startswith("marltui.")
    return repeatable and not (group.acts_together or group.warming_up or group.frozen)


def _sample(group: Algorithm, experience: Experience) -> dict[str, Tensor] | None:
    rows, grid = experience
    row_bytes = sum(column[0].nbytes for column in leaves(rows.view))
    count = min(MOST_FRAMES, grid.numel() // 2, MOST_BYTES // row_bytes) // PARTS * PARTS
    if not count:
        return None
    to_come = _reward_to_come(group, experience).flatten(0, 1)[:count]
    steps = move(rows_at(rows, grid.flatten()[:count]), group.device)
    usual, _, _, outputs = group.decide((steps.view, steps.decision.rnn_state), "explore")
    another = group.choose(outputs, steps.view, "explore")[0]
    encode, few = group.actions.encode, slice(MOST_PAIRED)
    departure = encode(steps.decision.action) - (encode(usual) + encode(another)) / 2
    entries = steps.view.observation.items()
    seen = [x.flatten(2) for key, x in entries if key != AGENT_ID]
    seen = [x[:, few, spread_over(x.shape[2], MOST_FEATURES)].float() for x in seen]

    live = steps.live[:, few].cpu()
    departure = only_where(live, departure[:, few].cpu())
    advantage = _standardised(to_come[:, few, None].cpu(), live)
    features = _standardised(torch.cat(seen, -1).cpu(), live)
    with_bias = torch.cat([features / features.shape[-1] ** 0.25, live[..., None]], -1)
    pulls, inputs = (x.unflatten(0, (PARTS, -1)) for x in (advantage * departure, with_bias))
    likeness = torch.cdist(features, features).square().neg().exp()
    likeness *= live[:, None] & live[..., None]
    terms = -likeness * (departure @ departure.mT) * (advantage + advantage.mT)
    sample = {
        "wishes": torch.einsum("psao,psaf->paof", pulls, inputs).flatten(2),
        "crowding": terms.sum(0),
        "noise": terms.square().sum(0),
        "likeness": likeness.mean(0),
    }
    return sample if all(x.isfinite().all() for x in sample.values()) else None


def _reward_to_come(group: Algorithm, experience: Experience) -> Tensor:
    """`[envs, time, agents]`, for at least the steps that are sampled."""
    rows, grid = experience
    grid = grid[: -(-MOST_FRAMES // grid.shape[1])]
    rewards = rows.reward[grid]
    if group.experiment.team_reward:
        rewards = rewards.sum(-1, keepdim=True).expand_as(rewards)
    carried = DISCOUNT * rows.is_step[grid + 1, None]
    to_come = [rewards[:, -1]]
    for reward, share in zip(rewards.unbind(1)[-2::-1], carried.unbind(1)[-2::-1], strict=True):
        to_come.append(torch.addcmul(reward, share, to_come[-1]))
    return torch.stack(to_come[::-1], 1)


def _standardised(values: Tensor, live: Tensor) -> Tensor:
    """Over all steps and agents together. What never varies becomes 0."""
    count = live.sum().clamp_min(1)
    centred = only_where(live, values - only_where(live, values).sum((0, 1)) / count)
    spread = (centred.square().sum((0, 1)) / count).sqrt()
    return centred / spread.where(spread > 1e-5 * values.abs().amax((0, 1)), torch.inf)


def _across_parts(products: Tensor) -> tuple[Tensor, Tensor]:
    """From `[..., parts, parts]`: the sum over different parts, and its standard error in noise."""
    apart = products * (1 - torch.eye(products.shape[-1]))
    return apart.sum((-2, -1)), (2 * apart.square().sum((-2, -1))).sqrt().clamp_min(1e-12)


def _pairs(wishes: Tensor, synergy: Tensor) -> Tensor:
    """`[agents, agents]`. The two measures count by their evidence, in standard errors."""
    products = torch.einsum("pad,qbd->abpq", wishes, wishes)
    common, _ = _across_parts(products)
    own, error = _across_parts(products.diagonal().movedim(-1, 0))
    size, error = ((x[:, None] + x) / 2 for x in (own.clamp_min(0), error))
    weight = size.maximum(common.abs()) / error + synergy.abs() + DOUBT
    return (common / error + synergy) / weight


def _conflict(wishes: Tensor, together: Tensor) -> Tensor:
    """How far agents' wishes differ from their block's mean, in standard errors."""
    block = together + torch.eye(len(together))
    differences = (wishes - block / block.sum(1, keepdim=True) @ wishes).flatten(1)
    total, error = _across_parts(differences @ differences.T)
    return total / error
