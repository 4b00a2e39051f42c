"""A user's own TorchRL env, with each group's entries under the group's name."""

from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite, MultiCategorical, NonTensor

from marltui.errors import MarltuiError
from marltui.learner.envs.grouped import (
    EnvSettings,
    GroupedEnv,
    Outcome,
    View,
    one_reward,
    stacked_infos,
    stacked_observations,
)
from marltui.learner.envs.picture import Picture, rendered
from marltui.learner.envs.torchrl_batch import make_batch
from marltui.learner.envs.torchrl_specs import (
    agent_spec,
    as_action,
    as_observation,
    flat,
    shapes_of,
)
from marltui.learner.tensors import Tensors, move, take
from marltui.learner.user_state import packed, unpacked

_NOT_OBSERVED = (
    "info", "action_mask", "mask", "episode_reward", "action", "reward", "done", "terminated",
    "truncated",
)  # fmt: skip


class TorchRlEnvs(GroupedEnv):
    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self._batch = make_batch(settings)
        self._env, own_groups = self._batch.env, self._batch.groups
        if self._batch.transformed and (states := settings.lineage.transforms):
            self._batch.load_transform_states(unpacked(states, self.device), not settings.training)
        self._env.set_seed(settings.seed)
        self._max_steps = settings.task.max_steps or float("inf")
        self._steps = torch.zeros(self.n_envs, dtype=torch.long, device=self.device)
        self._carried: TensorDictBase | None = None
        # Each agent's place in the env's own grouping, which task.group_map may overrule.
        self._places = {
            agent: (group, position)
            for group, members in own_groups.items()
            for position, agent in enumerate(members)
        }
        observed, acted = self._env.full_observation_spec, self._env.full_action_spec
        self._action_specs = {
            a: _of_one_env(flat(acted[g][:, n])) for a, (g, n) in self._places.items()
        }
        self._seen_specs = {
            a: _of_one_env(_observed(flat(observed[g][:, n]))) for a, (g, n) in self._places.items()
        }
        agents = {x: agent_spec(self._seen_specs[x], self._action_specs[x]) for x in self._places}
        state = shapes_of(_of_one_env(_state(observed))) if settings.with_state else {}
        self.arrange(agents, own_groups, state)
        self._last_choices = {
            name: torch.zeros(self.n_envs, len(x.agents), len(x.choices), device=self.device).long()
            for name, x in self.groups.items()
        }

    def reset(self, which: Tensor) -> dict[str, View]:
        self._steps[which] = 0
        for last in self._last_choices.values():
            last[which] = 0
        if self._carried is not None:
            for key in self._env.reset_keys:
                shape = self._carried[key[:-1]].shape if isinstance(key, tuple) else which.shape
                flag = which.view(-1, *[1] * len(shape)).expand(*shape, 1)
                self._carried.set(key, flag.to(self._carried.device or "cpu"))
        self._carried = self._env.reset(self._carried)
        seen = self._carried.to(self.device).clone()
        return {name: self._view(seen, name, ~which) for name in self.groups}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        assert self._carried is not None, "reset comes first"
        self._write(actions, self._carried)
        stepped = self._env.step(self._carried)
        self._carried = self._env.step_mdp(stepped)  # the free function would carry the reward on
        self._steps += 1

        after = stepped["next"].to(self.device).clone()
        all_done = torch.stack([self._flag(after, agent, "done") for agent in self._places]).all(0)
        over = all_done | (self._steps >= self._max_steps)
        outcomes = {}
        for name, group in self.groups.items():
            reward = torch.stack([self._reward(after, agent) for agent in group.agents], 1)
            terminated = torch.stack([self._flag(after, x, "terminated") for x in group.agents], 1)
            info = stacked_infos([self._info(after, x) for x in group.agents], self.n_envs)
            outcomes[name] = Outcome(reward, terminated, self._view(after, name, ~over), info)
        return outcomes, over

    def learned(self) -> dict[str, Any]:
        states = self._batch.transform_states() if self._batch.transformed else None
        return super().learned() | {"transforms": states and packed(states, self.device)}

    def render(self) -> Picture | None:
        return rendered(self._batch.copies[0])

    def detach(self) -> None:
        if self._carried is not None:
            self._carried = self._carried.detach()

    def close(self) -> None:
        self._env.close(raise_if_closed=False)

    def _write(self, actions: dict[str, Tensors], data: TensorDictBase) -> None:
        heads = {
            agent: move(take(actions[name], (slice(None), position)), data.device or "cpu")
            for name, group in self.groups.items()
            for position, agent in enumerate(group.agents)
        }
        for key, members in self._batch.groups.items():
            each = [
                {
                    name: as_action(name, spec, heads[x])
                    for name, spec in self._action_specs[x].items()
                }
                for x in members
            ]
            if len({str({name: x.shape for name, x in own.items()}) for own in each}) == 1:
                for name in each[0]:
                    data.set((key, *name.split(".")), torch.stack([own[name] for own in each], 1))
                continue
            parts = [part.clone(False) for part in data[key].unbind(1)]
            for part, own in zip(parts, each, strict=True):
                part.update({tuple(name.split(".")): action for name, action in own.items()})
            data.set(key, LazyStackedTensorDict(*parts, stack_dim=1))
        for name, group in self.groups.items():
            if self._batch.turn_based and group.choices:  # one that waits can only repeat its last
                self._last_choices[name] = torch.stack(
                    [actions[name][x] for x in group.choices], -1
                )

    def _view(self, data: TensorDictBase, name: str, going_on: Tensor) -> View:
        group, observations, alive, masks = self.groups[name], [], [], []
        for place, agent in enumerate(group.agents):
            own_group, position = self._places[agent]
            entries = flat(data[own_group][:, position])
            observations.append(self._observation(agent, entries))
            # At an episode's end, only a termination takes away the value that is bootstrapped.
            terminated, done = (self._flag(data, agent, key) for key in ("terminated", "done"))
            here, moves = ~(terminated | (done & going_on)), entries.get("mask")
            moves = here if moves is None else moves.view(-1)
            alive.append(here if self._batch.turn_based else moves)
            masks.append(self._mask(name, place, entries, moves))
        state = {k: as_observation(x, 1)[:, None] for k, x in _state(data).items() if group.state}
        if not (name in self.masking or self._batch.turn_based):
            masks = [mask[:, :0] for mask in masks]
        stacked = stacked_observations(observations, group)
        return View(stacked, torch.stack(alive, 1), torch.stack(masks, 1), state)

    def _observation(self, agent: str, entries: Tensors) -> Tensors:
        observation = {}
        for name, spec in self._seen_specs[agent].items():
            if name not in entries:
                raise MarltuiError(f"{agent}'s {name} is missing, and its spec says {spec}.")
            if type(spec) in (Categorical, MultiCategorical):
                sizes = spec.nvec.to(self.device) if isinstance(spec, MultiCategorical) else spec.n
                if (outside := (entries[name] < 0) | (entries[name] >= sizes)).any():
                    raise MarltuiError(
                        f"{agent}'s {name} has {entries[name][outside][0].item()}, and its spec "
                        f"says that it is below {torch.as_tensor(sizes).tolist()}."
                    )
            observation[name] = as_observation(entries[name], 1)
        return observation

    def _mask(self, name: str, place: int, entries: Tensors, moves: Tensor) -> Tensor:
        group = self.groups[name]
        mask = moves.new_ones(self.n_envs, sum(group.choices.values()))
        given = [x.flatten(1) for key, x in entries.items() if key.startswith("action_mask")]
        if given and (own := group.own_choices(group.agents[place])):
            if (flags := torch.cat(given, -1).bool()).shape[-1] != len(own):
                raise MarltuiError(
                    f"{group.agents[place]}'s action_mask has {flags.shape[-1]} flags, and its "
                    f"spec has {len(own)} actions."
                )
            mask[:, own] = flags
            self.masking.add(name)
        if self._batch.turn_based and group.choices:
            sizes = enumerate(group.choices.values())
            last = self._last_choices[name][:, place]
            only = torch.cat(
                [torch.nn.functional.one_hot(last[:, n], size) for n, size in sizes], -1
            )
            mask = mask.where(moves[:, None], only.bool())
        return mask

    def _info(self, data: TensorDictBase, agent: str) -> dict[str, Any]:
        """The agent's own, on top of what all agents have in common."""
        group, position = self._places[agent]
        parts = (data.get("info", None), data[group][:, position].get("info", None))
        found = (flat(part) for part in parts if isinstance(part, TensorDictBase))
        return {key: value for part in found for key, value in part.items()}

    def _reward(self, data: TensorDictBase, agent: str) -> Tensor:
        """An agent's own, or else the one that all agents have in common."""
        group, position = self._places[agent]
        own = data[group][:, position].get("reward", None)
        return one_reward(data.get("reward", None) if own is None else own, agent, self.n_envs)

    def _flag(self, data: TensorDictBase, agent: str, key: str) -> Tensor:
        """Raised for the agent, or for the whole env."""
        group, position = self._places[agent]
        flag = torch.zeros(self.n_envs, dtype=torch.bool, device=self.device)
        if (own := data.get((group, key), None)) is not None:
            flag |= own[:, position].reshape(self.n_envs)
        if (common := data.get(key, None)) is not None:
            flag |= common.reshape(self.n_envs, -1).all(1)
        return flag


def _observed(specs: dict[str, Any]) -> dict[str, Any]:
    named = {key: spec for key, spec in specs.items() if key.partition(".")[0] not in _NOT_OBSERVED}
    return {key: spec for key, spec in named.items() if not isinstance(spec, NonTensor)}


def _state(nested: Any) -> dict[str, Any]:
    """Of a spec or a tensordict."""
    if (state := nested.get("state", None)) is None:
        return {}
    is_nested = isinstance(state, TensorDictBase | Composite)
    return {f"state.{key}": x for key, x in flat(state).items()} if is_nested else {"state": state}


def _of_one_env(specs: dict[str, Any]) -> dict[str, Any]:
    return {name: spec[0] for name, spec in specs.items()}
