"""Actors that don't learn."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from marltui.errors import MarltuiError, one_line
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.collection import Acting, Actor
from marltui.learner.data.experience import Decision
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import Box
from marltui.learner.tensors import Tensors, either, move
from marltui.learner.user_code import name_of, parameters_of


class RandomPlayer:
    """Uniform over what is allowed."""

    rnn_state_size = 0

    def __init__(self, algorithm: Algorithm) -> None:
        self.spec, self.inputs, self.device = algorithm.spec, algorithm.inputs, algorithm.device
        self._actions, self.info_in_rows = algorithm.actions, list[str]()

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        log_prob = torch.zeros_like(view.alive, dtype=torch.float)
        return Decision(self._choose(view), log_prob, rnn_state), rnn_state

    def _choose(self, view: View) -> Tensors:
        return self._actions.random(view.action_mask)


class FunctionPlayer(RandomPlayer):
    """The user's function, called for each agent that has a choice to make."""

    def __init__(self, algorithm: Algorithm, function: Callable[..., Any]) -> None:
        super().__init__(algorithm)
        self._function = function
        self._wanted = parameters_of(function).keys() & {"agent", "action_mask"}

    def _choose(self, view: View) -> Tensors:
        action = move(super()._choose(view), "cpu")  # which stands where there is no choice
        allowed = move(self._actions.allowed(view.action_mask), "cpu")
        choosing = view.alive.cpu()
        if not self._actions.boxes:
            choosing = choosing & torch.stack([x.sum(-1) > 1 for x in allowed.values()]).any(0)
        seen = {key: x.numpy(force=True) for key, x in view.observation.items()}
        for env, place in choosing.nonzero().tolist():
            agent = self.spec.agents[place]
            shapes = self.spec.own[agent].observation
            own = {k: seen[k][env, place][tuple(map(slice, x))].copy() for k, x in shapes.items()}
            masks = {head: flags[env, place].numpy().copy() for head, flags in allowed.items()}
            for head, value in self._call(agent, own, masks).items():
                into = action[head][env, place]
                (into[: len(value)] if value.ndim else into).copy_(value)
        for head, box in self._actions.boxes.items():
            action[head] = action[head].clamp(box.low.cpu(), box.high.cpu())
        return move(action, self.device)

    def _call(self, agent: str, seen: dict[str, Any], masks: dict[str, Any]) -> Tensors:
        heads, function = self.spec.own[agent].action, name_of(self._function)
        offered = {"agent": agent, "action_mask": _alone(masks) if masks else None}
        seen = {key.removeprefix("observation."): x for key, x in seen.items() if key != "my_turn"}
        try:
            given = self._function(_alone(seen), **{key: offered[key] for key in self._wanted})
        except Exception as error:
            raise MarltuiError(f"{function} failed for {agent}. {one_line(error)}") from error
        chosen = {}
        for name, head in heads.items():
            try:
                value = torch.as_tensor(given[name] if isinstance(given, dict) else given)
                value = value.reshape(head.size if isinstance(head, Box) else ())
                fits = bool(value.isfinite().all())
                if not value.ndim:
                    fits = value.item() in masks[name].nonzero()[0].tolist()
            except (KeyError, IndexError, TypeError, ValueError, RuntimeError, OverflowError):
                fits = False
            if not fits:
                raise MarltuiError(
                    f"{function} returned {given!r} for {agent}, which isn't an allowed action of "
                    f"{heads if len(heads) > 1 else head}."
                )
            chosen[name] = value
        return chosen


class StandIn:
    """One group's policy in another's seats, with a `substitute` in those that a mask selects."""

    def __init__(
        self, seats: Actor, policy: Actor, substitute: tuple[Actor, Tensor] | None = None
    ) -> None:
        """The mask is `[envs, agents]`."""
        self.spec, self.inputs, self.device = seats.spec, policy.inputs, policy.device
        self.rnn_state_size, self.info_in_rows = policy.rnn_state_size, list[str]()
        self._policy, self._substitute = policy, substitute

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        decision, after = self._policy.act(view, rnn_state, acting)
        if self._substitute is None:
            return decision, after
        substitute, mask = self._substitute
        theirs, their_after = substitute.act(view, rnn_state, "sample")
        action, after = either(
            mask.to(self.device), (theirs.action, their_after), (decision.action, after)
        )
        return decision._replace(action=action), after


class Frozen(StandIn):
    """Another run's policy, which has no use for exploration."""

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        return super().act(view, rnn_state, "sample" if acting == "explore" else acting)


class AsEvaluated(StandIn):
    """A policy that samples or not as its own run's evaluation does, whoever it meets."""

    def __init__(self, policy: Actor, acting: Acting) -> None:
        super().__init__(policy, policy)
        self._acting = acting

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        return super().act(view, rnn_state, self._acting)


def _alone(entries: dict[str, Any]) -> Any:
    return next(iter(entries.values())) if len(entries) == 1 else entries
