"""VMAS scenarios, through TorchRL's wrapper."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import vmas
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import VmasWrapper
from vmas.simulator.environment import Environment

from marltui.config.schema import TaskConfig
from marltui.config.sharing import check_partition
from marltui.errors import UsageError
from marltui.learner.envs.grouped import GroupedEnv, GroupSpec, Outcome, View
from marltui.learner.envs.vmas_state import restore, snapshot
from marltui.learner.tensors import Tensors


class VmasEnvs(GroupedEnv):
    def __init__(
        self, task: TaskConfig, n_envs: int, seed: int, device: torch.device, continuous: bool
    ) -> None:
        self.n_envs, self.device = n_envs, device
        self._max_steps = task.max_steps
        self._random_state = copy.deepcopy(Environment.vmas_random_state)
        with self._own_random_state():
            self._simulator = _make_simulator(task, n_envs, seed, device, continuous)
            agents = [agent.name for agent in self._simulator.agents]
            if task.group_map is not None:
                check_partition(list(task.group_map.values()), agents, "task.group_map")
            self._env = VmasWrapper(self._simulator, group_map=task.group_map)
        self.groups = {name: self._spec(name) for name in self._env.group_map}

    def reset(self, which: Tensor) -> dict[str, View]:
        request = TensorDict({"_reset": which[:, None]}, [self.n_envs], device=self.device)
        with self._own_random_state():
            seen = self._env._reset(request)
        return {name: self._view(seen[name]) for name in self.groups}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        with self._own_random_state():
            after = self._env.step(TensorDict(actions, [self.n_envs], device=self.device))["next"]
        outcomes = {}
        for name in self.groups:
            reward = after[name, "reward"].squeeze(-1)
            terminated = after["terminated"].expand_as(reward)
            outcomes[name] = Outcome(reward, terminated, self._view(after[name]))
        # The limit is kept here, since the wrapper would report it as a termination.
        return outcomes, after["done"].squeeze(-1) | (self._simulator.steps >= self._max_steps)

    def state_dict(self) -> dict[str, Any]:
        return {"simulator": snapshot(self._simulator), "random": list(self._random_state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self._simulator, state["simulator"])
        self._random_state = state["random"]

    @contextmanager
    def _own_random_state(self) -> Iterator[None]:
        # VMAS has one random state for all envs in a process, so evaluation would disturb training.
        Environment.vmas_random_state[:] = self._random_state
        yield
        self._random_state = list(Environment.vmas_random_state)

    def _spec(self, name: str) -> GroupSpec:
        agents = tuple(self._env.group_map[name])
        if self._env.het_specs_map[name]:
            raise UsageError(
                f"The agents of group {name} ({', '.join(agents)}) differ in what they observe or "
                "do. Put them in separate groups with task.group_map."
            )
        observation = self._env.full_observation_spec_unbatched[name]
        action = self._env.full_action_spec_unbatched[name]
        return GroupSpec(name, agents, _flat(observation, "observation"), _flat(action, "action"))

    def _view(self, group: TensorDict) -> View:
        alive = torch.ones(group.shape, dtype=torch.bool, device=self.device)
        return View(_flat(group, "observation"), alive)


def _flat(nested: Any, under: str) -> dict[str, Any]:
    """The tensors or specs under one key, by their dotted paths."""
    entries = nested.items(include_nested=True, leaves_only=True)
    paths = {key if isinstance(key, str) else ".".join(key): leaf for key, leaf in entries}
    return {path: leaf for path, leaf in paths.items() if path.partition(".")[0] == under}


def _make_simulator(
    task: TaskConfig, n_envs: int, seed: int, device: torch.device, continuous: bool
) -> Environment:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="Scenario kwargs: .* not used")
        try:
            return vmas.make_env(
                task.name.removeprefix("vmas/"),
                num_envs=n_envs,
                device=device,
                continuous_actions=continuous,
                seed=seed,
                clamp_actions=True,
                **task.simulator_arguments,
            )
        except UserWarning as warning:
            unused = [key for key in task.simulator_arguments if repr(key) in str(warning)]
            raise UsageError(f"{task.name} takes no argument {', '.join(unused)}.") from None
