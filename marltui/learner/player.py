"""A run's actors in an env that somebody else steps."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.errors import MarltuiError, UsageError, suggest
from marltui.learner.data.collection import Acting, Actor
from marltui.learner.envs.codec import Codec, Seen
from marltui.learner.envs.grouped import (
    View,
    heads_by_agent,
    held_to_last_move,
    stacked_masks,
    stacked_observations,
)
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors, either, leaves, map_tensors, only_where


class _Memory(NamedTuple):
    """A group's episodes under way. Tensors are `[batch, agents, ...]`, and begin as zeros."""

    observation: Tensors
    alive: Tensor
    choices: Tensors
    """The choices of each agent's last move."""
    past: Tensors
    rnn_state: Tensor


class _Step(NamedTuple):
    """The arguments of one call of `act`, by agent. Flags are `[batch]`."""

    seen: dict[str, Seen]
    turns: Tensors
    done: Tensors | None

    def is_done(self, agent: str) -> Tensor:
        return (self.done or {}).get(agent, _NO)


class Player:
    """A player acts as `eval` does. One call of `act` is one step of a batch of envs."""

    def __init__(
        self,
        actors: Mapping[str, Actor],
        specs: Mapping[str, GroupSpec],
        codec: Codec,
        acting: Acting,
        together: Collection[str],
    ) -> None:
        """`specs` are the env's. In the groups that are `together`, agents heed one another."""
        self._actors, self._specs, self._codec = actors, specs, codec
        self._acting, self._together = acting, together
        self._agents = [agent for spec in specs.values() for agent in spec.agents]
        self.reset()

    def reset(self, which: Any = None) -> None:
        """Starts episodes afresh: all, or those that a mask or a list of indices selects."""
        if which is None:
            self._size = 0
            self._memories: dict[str, _Memory] = {}
        elif self._size:
            going_on = torch.ones(self._size, dtype=torch.bool)
            try:
                index = torch.as_tensor(which, device="cpu")
                going_on[index.flatten() if index.numel() else []] = False
            except (IndexError, RuntimeError, TypeError, ValueError):
                raise UsageError(
                    f"reset() takes {self._size} flags or indices below that, not {which!r}."
                ) from None
            self._memories = map_tensors(lambda x: only_where(going_on, x), self._memories)

    @torch.no_grad()
    def act(
        self,
        observations: Mapping[Any, Any],
        *,
        to_act: Collection[Any] | None = None,
        done: Mapping[Any, Any] | None = None,
    ) -> dict[Any, Any]:
        """Takes each agent's `[batch, ...]` observations, and returns its actions.

        `to_act` names the agents whose turn it is, or has their flags by env. `done` flags the
        agents that aren't in the episode. An agent that has a move in no env gets no action.
        """
        seen = {self._name(agent): self._read(str(agent), x) for agent, x in observations.items()}
        if not (size := self._size_of(seen)):
            return {}
        movers = observations.keys() if to_act is None else to_act
        turns = movers if isinstance(movers, Mapping) else dict.fromkeys(movers, True)
        step = _Step(
            seen, self._flags(turns, size), done if done is None else self._flags(done, size)
        )
        if unseen := [x for x, flags in step.turns.items() if x not in seen and flags.any()]:
            raise UsageError(f"{unseen[0]} is to act, and has no observation.")

        memories, actions = {}, {}
        for name in self._actors:
            memory = self._memories[name] if size == self._size else self._blank(name, size)
            actions[name], memories[name] = self._play(name, step, memory)
        self._size, self._memories = size, memories  # last, so that a refused call leaves no trace

        heads = heads_by_agent(actions, self._specs)
        return {
            agent: self._codec.write(str(agent), heads[str(agent)])
            for agent in observations
            if (step.turns.get(str(agent), _NO) & ~step.is_done(str(agent))).any()
        }

    def _play(self, name: str, step: _Step, memory: _Memory) -> tuple[Tensors, _Memory]:
        actor = self._actors[name]
        view, moves = self._view(name, step, memory)
        shown = actor.inputs.shown(view, memory.past)
        decision, rnn_state = actor.act(shown, memory.rnn_state, self._acting)
        choices = {head: decision.action[head] for head in memory.choices}
        return decision.action, _Memory(
            view.observation,
            view.alive,
            either(moves, choices, memory.choices),
            actor.inputs.past_after(shown, decision.action),
            rnn_state,
        )

    def _view(self, name: str, step: _Step, memory: _Memory) -> tuple[View, Tensor]:
        """Returns the view that the env's adapter would give, and who has a move in it."""
        spec, left_out = self._specs[name], self._codec.left_out
        # Taking an absent agent for waiting is harmless if no other agent heeds it.
        is_safe = step.done is not None or name not in self._together
        alive = memory.alive & (left_out == "waiting" or (left_out == "either" and is_safe))
        given, moves = torch.zeros_like(alive), torch.zeros_like(alive)
        each = [_zeros(spec, agent, len(alive)) for agent in spec.agents]
        for place, agent in enumerate(spec.agents):
            if (seen := step.seen.get(agent)) is not None:
                each[place] |= {k: x.to(each[place][k].dtype) for k, x in seen.observation.items()}
                given[:, place], alive[:, place] = True, seen.alive
                moves[:, place] = step.turns.get(agent, _NO) & seen.moves
            alive[:, place] &= ~step.is_done(agent)
        moves &= alive
        observation = either(given, stacked_observations(each, spec), memory.observation)
        observation = {key: only_where(alive, x) for key, x in observation.items()}
        if (turn := self._codec.turn_entry) and turn in observation:
            observation[turn] = moves[..., None].float()
        masks = [step.seen[x].action_mask if x in step.seen else None for x in spec.agents]
        mask = stacked_masks(masks, spec, alive)
        mask = held_to_last_move(mask, alive & ~moves, memory.choices, spec)
        return View(observation, alive, mask, {}), moves

    def _blank(self, name: str, size: int) -> _Memory:
        spec, actor = self._specs[name], self._actors[name]
        observation = stacked_observations([_zeros(spec, x, size) for x in spec.agents], spec)
        alive = torch.zeros(size, len(spec.agents), dtype=torch.bool)
        first = actor.inputs.shown(View(observation, alive, alive[..., None][..., :0], {}))
        return _Memory(
            observation,
            alive,
            {head: alive.long() for head in spec.choices},
            {key: first.observation[key] for key in actor.inputs.past},
            torch.zeros(*alive.shape, actor.rnn_state_size),
        )

    def _name(self, agent: Any) -> str:
        if str(agent) not in self._agents:
            raise UsageError(f"There is no agent {agent!r}. {suggest(str(agent), self._agents)}")
        return str(agent)

    def _read(self, agent: str, given: Any) -> Seen:
        try:
            return self._codec.read(agent, given)
        except MarltuiError as error:
            raise UsageError(f"{agent}'s {error} A batch dimension goes in front.") from None

    def _size_of(self, seen: Mapping[str, Seen]) -> int:
        sizes = {len(x) for x in leaves(list(seen.values())) if isinstance(x, Tensor)}
        if len(sizes) > 1:
            raise UsageError(f"The observations have different batch sizes: {sorted(sizes)}.")
        size = sizes.pop() if sizes else self._size
        remembers = any(x.rnn_state_size or x.inputs.past for x in self._actors.values())
        if remembers and self._size not in (0, size):
            raise UsageError(
                f"The player remembers {self._size} episodes, and got {size}. Call reset() first."
            )
        return size

    def _flags(self, by_agent: Mapping[Any, Any], size: int) -> Tensors:
        flags = {}
        for agent, given in by_agent.items():
            if agent != "__all__":  # RLlib's, among its agents' flags
                own = torch.as_tensor(given, device="cpu").bool().flatten()
                if len(own) not in (1, size):
                    raise UsageError(f"{agent} has {len(own)} flags for a batch of {size}.")
                flags[self._name(agent)] = own.expand(size)
        return flags


_NO = torch.tensor(False)


def _zeros(spec: GroupSpec, agent: str, size: int) -> Tensors:
    own = spec.own[agent]
    return {
        name: torch.zeros(size, *shape, dtype=torch.uint8 if name in own.pixels else torch.float)
        for name, shape in own.observation.items()
    }
