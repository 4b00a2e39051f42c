"""The other groups, as one group's algorithm sees them while it learns."""

from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from marltui.learner.algorithms.policy import Policy
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.data.inputs import PREVIOUS, Inputs
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.grouped import Other, View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.stacked import evaluating
from marltui.learner.noise import permutation
from marltui.learner.tensors import Tensors, directly, map_tensors, masked_mean, move, send


class Peer(Protocol):
    """What a group needs of another's algorithm."""

    takes_turns: ClassVar[bool]
    spec: GroupSpec
    device: torch.device
    actions: ActionSpace
    inputs: Inputs
    peers: "Peers"

    @property
    def run_step(self) -> Callable[..., Any]: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def rnn_state_size(self) -> int: ...
    @property
    def captured_settings(self) -> object: ...
    def target_action(self, outputs: Tensor, view: View) -> Tensors: ...


class Turn(NamedTuple):
    """What a group's update did, for the groups whose turn comes later. Both are `[rows]`."""

    reward: Tensor
    """The sum over its agents, less its mean over the batch."""
    ratio: Tensor
    """How much more likely its agents have made the actions that they took."""


class Peers:
    def __init__(self) -> None:
        self.groups: Mapping[str, Peer] = {}
        self.played_for: Collection[str] = ()
        """Their actions count as part of the env, since their own policies don't choose them."""
        self.are_seen = self.with_actions = False
        """Whether the group's critics take anything of them, and whether their actions."""
        self.turn: Turn | None = None

    @property
    def acting(self) -> list[Peer]:
        """Those whose policies the group's targets call."""
        learners = (x for name, x in self.groups.items() if name not in self.played_for)
        return list(learners) if self.with_actions else []

    def can_be_captured(self, device: torch.device) -> bool:
        return all(x.run_step is not directly and x.device == device for x in self.acting)

    def added_to(self, own: Experience, batch: Mapping[str, Experience]) -> Experience:
        """Call this for every group before any of them learns. All groups' rows are aligned."""
        self.turn = None
        if not self.are_seen:
            return own
        others = {name: self._of(name, batch[name].rows) for name in self.groups}
        return own._replace(rows=own.rows._replace(view=own.rows.view._replace(others=others)))

    def ratio_so_far(self, rows: Rows) -> Tensor:
        """Of the groups that have had their turns, but for those whose rewards go against these."""
        reward = _centred_reward(rows)
        ratio = torch.ones_like(reward)
        for turn in filter(None, (each.peers.turn for each in self.groups.values())):
            turn = move(turn, reward.device)
            ratio = ratio * turn.ratio.where((reward * turn.reward).sum() >= 0, 1)
        return ratio

    def end_turn(self, rows: Rows, ratio: Tensor) -> None:
        self.turn = Turn(_centred_reward(rows), ratio)

    def absent(self) -> dict[str, Other]:
        """One row in which none of their agents is alive."""
        return {name: self._absent(x) for name, x in self.groups.items() if self.are_seen}

    @torch.no_grad()
    def choosing_anew(self, window: View) -> dict[str, Other]:
        """With the actions that their policies would now take, for a target."""
        chosen = dict(window.others)
        for name, other in window.others.items() if self.with_actions else ():
            if name not in self.played_for:
                action = _target_action(peer := self.groups[name], send(other, peer.device))
                chosen[name] = other._replace(instead=action.to(other.alive.device))
        return chosen

    def _of(self, name: str, rows: Rows) -> Other:
        peer, view = self.groups[name], rows.view
        none = rows.reward.new_zeros(*view.alive.shape, 0)
        seen = {key: view.observation[key] for key in peer.inputs.env_spec.observation}
        if not self.with_actions:
            return Other(seen, view.alive, none.bool(), none, none, none)
        allowed = peer.actions.allowed(send(view.action_mask, peer.device)).values()
        mask = torch.cat([none.bool(), *(x.to(none.device) for x in allowed)], -1)
        action, rnn_state = peer.actions.encode(rows.decision.action), rows.decision.rnn_state
        if name in self.played_for:  # by an actor that may have other inputs and another memory
            view = peer.inputs.shown(view._replace(observation=seen))
            action = torch.zeros_like(action)
            rnn_state = none.new_zeros(*view.alive.shape, peer.rnn_state_size)
        return Other(view.observation, view.alive, mask, rnn_state, action, none)

    def _absent(self, peer: Peer) -> Other:
        spec = peer.spec if self.with_actions else peer.inputs.env_spec
        pixels = {key for each in spec.own.values() for key in each.pixels}
        pixels |= {PREVIOUS + key for key in pixels}

        def zeros(*shape: int, dtype: torch.dtype = torch.float) -> Tensor:
            return torch.zeros(1, len(spec.agents), *shape, dtype=dtype)

        seen = {
            key: zeros(*shape, dtype=torch.uint8 if key in pixels else torch.float)
            for key, shape in spec.observation.items()
        }
        mask = zeros(sum(spec.choices.values()) * self.with_actions, dtype=torch.bool)
        rnn_state = zeros(peer.rnn_state_size * self.with_actions)
        action = zeros(spec.n_encoded * self.with_actions)
        return Other(seen, zeros(dtype=torch.bool), mask, rnn_state, action, zeros(0))


def in_learning_order(algorithms: Mapping[str, Peer], learners: list[str]) -> list[str]:
    """Groups that take turns come last, in a random order."""
    taking = [name for name in learners if algorithms[name].takes_turns]
    if len(taking) < 2:
        return learners
    shuffled = [taking[place] for place in permutation(len(taking)).tolist()]
    return [name for name in learners if name not in taking] + shuffled


def _centred_reward(rows: Rows) -> Tensor:
    reward = rows.reward.where(rows.live, 0).sum(-1)
    return (reward - masked_mean(reward, rows.is_step)).where(rows.is_step, 0)


def _target_action(peer: Peer, other: Other) -> Tensor:
    view, policy = View(other.observation, other.alive, other.action_mask, {}), peer.policy
    with evaluating(policy.network) if policy.target is policy.network else nullcontext():
        outputs = policy.target(view, other.rnn_state[:, 0])
    action = peer.target_action(*map_tensors(lambda x: x.flatten(0, 1), (outputs, view)))
    return torch.unflatten(peer.actions.encode(action), 0, view.alive.shape[:2])
