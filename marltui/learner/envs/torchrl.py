"""A user's own TorchRL env, with each group's entries under the group's name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv

from marltui.config.tasks import CustomTaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.grouped import EnvSettings, GroupedEnv, Outcome, View, stacked_infos
from marltui.learner.envs.picture import Picture, rendered
from marltui.learner.envs.spec import AgentSpec, GroupMap, make_groups
from marltui.learner.envs.torchrl_specs import as_action, as_observation, flat, heads_of, shapes_of
from marltui.learner.tensors import Tensors, map_tensors, move, take
from marltui.learner.user_code import load

_NOT_OBSERVED = ("info", "action_mask", "mask", "episode_reward")


class TorchRlEnvs(GroupedEnv):
    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self._env, self._own_groups = _make_batch(settings)
        self._env.set_seed(settings.seed)
        self._max_steps = settings.task.max_steps or float("inf")
        self._steps = torch.zeros(self.n_envs, dtype=torch.long, device=self.device)
        self._carried: TensorDictBase | None = None
        # Each agent's place in the env's own grouping, which task.group_map may overrule.
        self._places = {
            agent: (group, position)
            for group, members in self._own_groups.items()
            for position, agent in enumerate(members)
        }
        observed, acted = self._env.full_observation_spec[0], self._env.full_action_spec[0]
        self._action_specs = {a: flat(acted[g][n]) for a, (g, n) in self._places.items()}
        agents = {
            agent: AgentSpec(
                shapes_of(_observed(flat(observed[group][position]))),
                {
                    head: kind
                    for name, spec in self._action_specs[agent].items()
                    for head, kind in heads_of(name, spec).items()
                },
            )
            for agent, (group, position) in self._places.items()
        }
        state = shapes_of(_state(flat(observed))) if settings.with_state else {}
        self.groups = make_groups(agents, settings.task.group_map or self._own_groups, state)

    def reset(self, which: Tensor) -> dict[str, View]:
        self._steps[which] = 0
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
        heads = {
            agent: move(take(actions[name], (slice(None), position)), self._carried.device or "cpu")
            for name, group in self.groups.items()
            for position, agent in enumerate(group.agents)
        }
        for group, members in self._own_groups.items():
            for name in self._action_specs[members[0]]:
                each = [as_action(name, self._action_specs[a][name], heads[a]) for a in members]
                self._carried.set((group, *name.split(".")), torch.stack(each, 1))
        stepped = self._env.step(self._carried)
        self._carried = self._env.step_mdp(stepped)  # the free function would carry the reward on
        self._steps += 1

        after = stepped["next"].to(self.device).clone()
        all_done = torch.stack([self._read(after, agent, "done") for agent in self._places]).all(0)
        over = all_done | (self._steps >= self._max_steps)
        if "done" in after:
            over |= after["done"].view(-1)
        outcomes = {}
        for name in self.groups:
            reward = self._gather(name, lambda agent: self._read(after, agent, "reward").float())
            terminated = self._gather(name, lambda agent: self._read(after, agent, "terminated"))
            info = stacked_infos(
                [self._info(after, x) for x in self.groups[name].agents], self.n_envs
            )
            outcomes[name] = Outcome(reward, terminated, self._view(after, name, ~over), info)
        return outcomes, over

    def render(self) -> Picture | None:
        return rendered(self._env._envs[0] if isinstance(self._env, SerialEnv) else self._env)

    def detach(self) -> None:
        if self._carried is not None:
            self._carried = self._carried.detach()

    def close(self) -> None:
        self._env.close(raise_if_closed=False)

    def _view(self, data: TensorDictBase, name: str, going_on: Tensor) -> View:
        state = {k: as_observation(x, 1)[:, None] for k, x in _state(flat(data)).items()}

        def agent_view(agent: str) -> View:
            group, position = self._places[agent]
            entries = flat(data[group][:, position])
            observation = {k: as_observation(x, 1) for k, x in _observed(entries).items()}
            # At an episode's end, only a termination takes away the value that is bootstrapped.
            terminated, done = (self._read(data, agent, key) for key in ("terminated", "done"))
            gone = terminated | (done & going_on)
            alive = entries["mask"].view(-1) if "mask" in entries else ~gone
            masks = [x.flatten(1) for key, x in entries.items() if key.startswith("action_mask")]
            return View(observation, alive, torch.cat([alive[:, None][:, :0], *masks], -1), {})

        view: View = self._gather(name, agent_view)
        return view._replace(state=state if self.groups[name].state else {})

    def _gather(self, name: str, read: Callable[[str], Any]) -> Any:
        each = [read(agent) for agent in self.groups[name].agents]
        return map_tensors(lambda *tensors: torch.stack(tensors, 1), *each)

    def _info(self, data: TensorDictBase, agent: str) -> dict[str, Any]:
        """The agent's own, on top of what all agents have in common."""
        group, position = self._places[agent]
        common, own = data.get("info", None), data.get((group, "info"), None)
        parts = (common, own[:, position] if isinstance(own, TensorDictBase) else None)
        return {
            k: x
            for part in parts
            if isinstance(part, TensorDictBase)
            for k, x in flat(part).items()
        }

    def _read(self, data: TensorDictBase, agent: str, key: str) -> Tensor:
        """An agent's own reward or flag, or else the one that all agents have in common."""
        group, position = self._places[agent]
        own = data.get((group, key), None)
        value: Tensor = data[key] if own is None else own[:, position]
        return value.reshape(self.n_envs)


def _observed(entries: dict[str, Any]) -> dict[str, Any]:
    skipped = (*_NOT_OBSERVED, "action", "reward", "done", "terminated", "truncated")
    return {key: leaf for key, leaf in entries.items() if key.partition(".")[0] not in skipped}


def _state(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: leaf for key, leaf in entries.items() if key.partition(".")[0] == "state"}


def _make_one(reference: str, arguments: dict[str, Any]) -> EnvBase:
    env = load(reference)(**arguments)
    if not isinstance(env, EnvBase):
        raise UsageError(f"{reference} gave a {type(env).__name__}, not a TorchRL env.")
    env._allow_done_after_reset = True
    return env


def _make_batch(settings: EnvSettings) -> tuple[EnvBase, GroupMap]:
    """A factory that takes `num_envs` makes the whole batch. Any other is called once an env."""
    task = settings.task
    assert isinstance(task, CustomTaskConfig)
    offered = {"num_envs": settings.n_envs, "device": settings.device}
    taken = inspect.signature(load(task.env)).parameters
    arguments = {key: value for key, value in offered.items() if key in taken} | task.arguments
    make = partial(_make_one, task.env, arguments)
    env = make()
    groups = _groups_of(env)
    if not env.batch_size:
        env.close(raise_if_closed=False)
        env = (ParallelEnv if settings.workers else SerialEnv)(settings.n_envs, make)
        env._allow_done_after_reset = True
    if tuple(env.batch_size) != (settings.n_envs,):
        raise UsageError(
            f"{task.env} has batch size {list(env.batch_size)}, not [{settings.n_envs}]. Give the "
            "factory a `num_envs` argument."
        )
    return env, groups


def _groups_of(env: EnvBase) -> GroupMap:
    if group_map := getattr(env, "group_map", None):
        return dict(group_map)
    groups = {}
    for name, spec in env.full_action_spec.items():
        if not hasattr(spec, "keys") or spec.ndim != len(env.batch_size) + 1:
            raise UsageError(
                f"The env's action {name!r} has no agent dimension. Put each group's specs in a "
                "Composite of shape [n_agents], under the group's name."
            )
        groups[name] = [f"{name}_{position}" for position in range(spec.shape[-1])]
    return groups
