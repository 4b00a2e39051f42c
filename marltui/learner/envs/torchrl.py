"""A user's own TorchRL env, with each group's entries under the group's name."""

from itertools import islice
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDictBase, is_non_tensor
from torch import Tensor
from torchrl.data import Categorical, Composite, MultiCategorical, NonTensor

from marltui.errors import MarltuiError
from marltui.learner.envs.grouped import (
    EnvSettings,
    GroupedEnv,
    Outcome,
    View,
    heads_by_agent,
    held_to_last_move,
    one_reward,
    stacked_infos,
    stacked_masks,
    stacked_observations,
)
from marltui.learner.envs.info import numbers_in
from marltui.learner.envs.picture import Picture, rendered
from marltui.learner.envs.spec import Choice
from marltui.learner.envs.torchrl_batch import Batched
from marltui.learner.envs.torchrl_check import first_departure
from marltui.learner.envs.torchrl_codec import TensorCodec
from marltui.learner.envs.torchrl_masks import masks_in
from marltui.learner.envs.torchrl_specs import (
    action_mask_in,
    agent_spec,
    as_action,
    as_observation,
    flat,
    heads_of,
    shapes_of,
)
from marltui.learner.tensors import Tensors, map_tensors, move, only_where
from marltui.learner.user_state import packed, unpacked

_NOT_OBSERVED = (
    "info", "action_mask", "mask", "episode_reward", "action", "reward", "done", "terminated",
    "truncated",
)  # fmt: skip


class TorchRlEnvs(GroupedEnv):
    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self._batch = Batched(settings)
        self._env, own_groups = self._batch.env, self._batch.groups
        if self._batch.transformed and (states := settings.carry_over.transforms):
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
        self._stepped: Any = None
        self._last_choices = {
            name: dict.fromkeys(
                group.choices, self._steps.new_zeros(self.n_envs, len(group.agents))
            )
            for name, group in self.groups.items()
        }

    def reset(self, which: Tensor) -> dict[str, View]:
        self._steps[which] = 0
        self._last_choices = map_tensors(lambda x: only_where(~which, x), self._last_choices)
        if self._carried is not None:
            for key in self._env.reset_keys:
                shape = self._carried[key[:-1]].shape if isinstance(key, tuple) else which.shape
                flag = which.view(-1, *[1] * len(shape)).expand(*shape, 1)
                self._carried.set(key, flag.to(self._carried.device or "cpu"))
        self._carried = self._env.reset(self._carried)
        seen = self._carried.to(self.device).clone()
        return self._views(seen, self._by_agent(seen), ~which)

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        assert self._carried is not None, "reset comes first"
        self._write(actions, self._carried)
        self._stepped = stepped = self._env.step(self._carried)
        self._carried = self._env.step_mdp(stepped)  # the free function would carry the reward on
        self._steps += 1
        self._last_choices = map_tensors(lambda _, x: x.clone(), self._last_choices, actions)

        after = stepped["next"].to(self.device).clone()
        entries, common = self._by_agent(after), _info_in(flat(after.select("info", strict=False)))
        all_done = torch.stack([own["done"] for own in entries.values()]).all(0)
        over, outcomes = all_done | (self._steps >= self._max_steps), {}
        for name, view in self._views(after, entries, ~over).items():
            agents = self.groups[name].agents
            rewards = [one_reward(entries[x]["reward"], x, self.n_envs) for x in agents]
            terminated = torch.stack([entries[x]["terminated"] for x in agents], 1)
            info = stacked_infos([common | _info_in(entries[x]) for x in agents], self.n_envs)
            outcomes[name] = Outcome(torch.stack(rewards, 1), terminated, view, info)
        for key, dtype in numbers_in(common, lambda x: getattr(x, "dtype", None)).items():
            if dtype == torch.bool:
                self.common_flags.add(key)
                for name in (name for name, each in outcomes.items() if key in each.info):
                    self.flags.setdefault(name, {})[key] = False  # a tensor is never left out
        return outcomes, over

    def departure_from_library(self, play: Any, drawing: Any, n_steps: int) -> str | None:
        """The library's rollout gets the same seeds and actions, on an env of its own."""
        played = [(*step, self._stepped.clone()) for step in islice(play(self), n_steps)]
        self.close()
        with drawing(0):
            env = self._batch.make_one()
        try:
            env.set_seed(self.settings.seed)
            return first_departure(
                env, played, drawing, self._places, self.groups, self._batch.turn_based
            )
        finally:
            env.close(raise_if_closed=False)

    def learned(self) -> dict[str, Any]:
        states = self._batch.transform_states() if self._batch.transformed else None
        return super().learned() | {"transforms": states and packed(states, self.device)}

    def codec(self) -> TensorCodec:
        on_cpu = {
            agent: {name: spec.to("cpu") for name, spec in own.items()}
            for agent, own in self._action_specs.items()
        }
        return TensorCodec(self.groups, on_cpu, self._batch.turn_based)

    def render(self) -> Picture | None:
        return rendered(self._batch.copies[0])

    def detach(self) -> None:
        if self._carried is not None:
            self._carried, self._stepped = self._carried.detach(), None

    def close(self) -> None:
        self._env.close(raise_if_closed=False)

    def _write(self, actions: dict[str, Tensors], data: TensorDictBase) -> None:
        heads = heads_by_agent(move(actions, data.device or "cpu"), self.groups)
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

    def _by_agent(self, data: TensorDictBase) -> dict[str, dict[str, Any]]:
        """Returns each agent's entries by dotted path, with the root's reward and flags."""
        entries = {}
        for agent, (group, position) in self._places.items():
            entries[agent] = own = {"reward": data.get("reward", None)}
            own |= flat(data[group][:, position])
            for key in ("done", "terminated"):
                flag = torch.zeros(self.n_envs, dtype=torch.bool, device=self.device)
                common = data.get(key, flag).reshape(self.n_envs, -1).all(1)
                own[key] = own.get(key, flag).reshape(self.n_envs) | common
        return entries

    def _views(
        self, data: TensorDictBase, entries: dict[str, Tensors], going_on: Tensor
    ) -> dict[str, View]:
        views, in_specs = {}, self._masks_in_specs(entries)
        for name, group in self.groups.items():
            each = [entries[agent] for agent in group.agents]
            # At an episode's end, only a termination takes away the value that is bootstrapped.
            here = [~(own["terminated"] | (own["done"] & going_on)) for own in each]
            moves = [own.get("mask", x).view(-1) for own, x in zip(each, here, strict=True)]
            alive = torch.stack(here if self._batch.turn_based else moves, 1)
            given = [in_specs.get(x, action_mask_in(entries[x])) for x in group.agents]
            mask = self._mask(name, given, torch.stack(moves, 1))
            seen = [self._observation(agent, entries[agent]) for agent in group.agents]
            state = {k: as_observation(x)[:, None] for k, x in _state(data).items() if group.state}
            views[name] = View(stacked_observations(seen, group), alive, mask, state)
        return views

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
            observation[name] = as_observation(entries[name])
        return observation

    def _masks_in_specs(self, entries: dict[str, Tensors]) -> Tensors:
        """By agent, for those that have choices and no `action_mask` entry."""
        agents = (x for group in self.groups.values() if group.choices for x in group.agents)
        places = {x: self._places[x] for x in agents if action_mask_in(entries[x]) is None}
        if not places:
            return {}
        groups = {group for group, _ in places.values()}
        found, masks = masks_in(self._batch.action_specs(), groups, self.n_envs), {}
        for agent, place in places.items() if found else ():
            specs = self._action_specs[agent]
            if any((*place, name) in found for name in specs):
                each = (_flags(x, name, found.get((*place, name))) for name, x in specs.items())
                masks[agent] = torch.cat(
                    [x.expand(self.n_envs, -1).to(self.device) for x in each], 1
                )
        return masks

    def _mask(self, name: str, given: list[Tensor | None], moves: Tensor) -> Tensor:
        group = self.groups[name]
        mask = stacked_masks(given, group, moves)
        for agent, flags in zip(group.agents, given, strict=True):
            if flags is not None and group.own_choices(agent):
                self.masking.add(name)
        if self._batch.turn_based:
            return held_to_last_move(mask, ~moves, self._last_choices[name], group)
        return mask


def _observed(specs: dict[str, Any]) -> dict[str, Any]:
    named = {key: spec for key, spec in specs.items() if key.partition(".")[0] not in _NOT_OBSERVED}
    return {key: spec for key, spec in named.items() if not isinstance(spec, NonTensor)}


def _flags(spec: Any, name: str, given: Tensor | None) -> Tensor:
    size = sum(x.size for x in heads_of(name, spec).values() if isinstance(x, Choice))
    return torch.ones(1, size, dtype=torch.bool) if given is None else given


def _info_in(entries: Tensors) -> Tensors:
    return {key.removeprefix("info."): x for key, x in entries.items() if key.startswith("info.")}


def _state(nested: Any) -> dict[str, Any]:
    """Returns the global state in a spec or a tensordict, by dotted path."""
    state = nested.get("state", None)
    if state is None or isinstance(state, NonTensor) or is_non_tensor(state):
        return {}
    is_nested = isinstance(state, TensorDictBase | Composite)
    return {f"state.{key}": x for key, x in flat(state).items()} if is_nested else {"state": state}


def _of_one_env(specs: dict[str, Any]) -> dict[str, Any]:
    return {name: spec[0] for name, spec in specs.items()}
