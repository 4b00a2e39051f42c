"""VMAS scenarios. TorchRL gives their specs; they step directly, which is quicker."""

import copy
import inspect
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import vmas
from torch import Tensor
from torchrl.data import MultiCategorical, StackedComposite, TensorSpec
from torchrl.envs import VmasWrapper
from vmas.simulator.environment.environment import Environment, local_seed

from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.grouped import (
    EnvSettings,
    GroupedEnv,
    Outcome,
    View,
    heads_by_agent,
    one_reward,
    stacked_infos,
    stacked_observations,
)
from marltui.learner.envs.info import dotted_leaves
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.spec import AgentSpec
from marltui.learner.envs.torchrl_codec import TensorCodec
from marltui.learner.envs.torchrl_specs import agent_spec, as_action, as_observation, flat
from marltui.learner.envs.vmas_picture import Camera
from marltui.learner.envs.vmas_state import restore, snapshot
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import load

_SET_BY_MARLTUI = {
    "num_envs": "experiment.on_policy_n_envs_per_worker",
    "device": "experiment.sampling_device",
    "seed": "seed",
    "grad_enabled": "experiment.collect_with_grad",
}
# These arguments change how results are packed, and not the game. The time limit is kept here.
_ONLY_FORM = ("terminated_truncated", "dict_spaces", "wrapper", "wrapper_kwargs", "max_steps")


class VmasEnvs(GroupedEnv):
    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        task = settings.task
        self.max_steps = task.kwargs.get("max_steps") or task.max_steps or float("inf")
        self._camera = Camera()
        self.random_state = copy.deepcopy(Environment.vmas_random_state)
        with self._own_random_state():
            self.simulator = _make_simulator(settings)
            with _only_batched_infos(self.simulator):
                self._env = VmasWrapper(self.simulator)
        self._action_specs: dict[str, TensorSpec] = {}
        agents = {
            agent: self._agent_spec(agent, group, position)
            for group, members in self._env.group_map.items()
            for position, agent in enumerate(members)
        }
        self.arrange(agents, self._env.group_map, state={})
        order_of = [agent.name for agent in self.simulator.agents].index
        self._places = {name: [*map(order_of, each.agents)] for name, each in self.groups.items()}
        # A step is hundreds of tiny operations. A user's scenario may need autograd inside.
        built_in = not isinstance(settings.task, CustomTaskConfig)
        quick = built_in and not settings.with_grad
        self.without_bookkeeping: Callable[[], Any] = torch.inference_mode if quick else nullcontext

    def reset(self, which: Tensor) -> dict[str, View]:
        self.begin_episodes(None if which.all() else which.nonzero().flatten().tolist())
        return self.observe()

    def begin_episodes(self, indices: list[int] | None) -> None:
        """Reset the envs with these indices, or all envs if there is no list."""
        with self._own_random_state(), self.without_bookkeeping():
            if indices is None:
                self.simulator.reset(return_observations=False)
            for index in indices or ():
                self.simulator.reset_at(index, return_observations=False)

    @contextmanager
    def resetting(self) -> Iterator[Callable[[], object]]:
        """Gives a reset of all envs. VMAS's own takes long to swap the random states."""
        reset = partial(
            inspect.unwrap(Environment.reset), self.simulator, return_observations=False
        )
        with (
            self._own_random_state(),
            local_seed(Environment.vmas_random_state),
            self.without_bookkeeping(),
        ):
            yield reset

    def observe(self) -> dict[str, View]:
        with self._own_random_state(), self.without_bookkeeping():
            # Some scenarios update their state as they are asked for these.
            seen, *_ = self.simulator.get_from_scenario(
                get_observations=True, get_rewards=False, get_infos=True, get_dones=True
            )
        return {name: self._view(name, seen) for name in self.groups}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        outcomes, done = self.advance(actions)
        # The limit is kept here, since VMAS would report it as a termination.
        return outcomes, done | (self.simulator.steps >= self.max_steps)

    def advance(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        heads = heads_by_agent(actions, self.groups)
        given = [self._action_of(agent.name, heads[agent.name]) for agent in self.simulator.agents]
        with self._own_random_state(), self.without_bookkeeping():
            seen, rewards, done, infos = self.simulator.step(given)
        outcomes, done = {}, done.clone()
        for name, places in self._places.items():
            pairs = zip(places, self.groups[name].agents, strict=True)
            reward = torch.stack([one_reward(rewards[n], x, self.n_envs) for n, x in pairs], 1)
            info = stacked_infos([infos[place] for place in places], self.n_envs)
            terminated = done[:, None].expand_as(reward)
            outcomes[name] = Outcome(reward, terminated, self._view(name, seen), info)
        return outcomes, done

    def blank_view(self, group: str) -> View:
        shape = self.n_envs, len(self.groups[group].agents)
        alive = torch.ones(shape, dtype=torch.bool, device=self.simulator.device)
        return View({}, alive, action_mask=alive[..., None][..., :0], state={})

    def codec(self) -> TensorCodec:
        return TensorCodec(self.groups, {k: {"action": x} for k, x in self._action_specs.items()})

    def poses(self) -> dict[str, Tensors]:
        states = [agent.state for agent in self.simulator.agents]
        return {
            name: {
                "position": torch.stack([states[place].pos for place in places], 1),
                "velocity": torch.stack([states[place].vel for place in places], 1),
            }
            for name, places in self._places.items()
        }

    def render(self) -> Picture:
        return self._camera.picture(self.simulator.world)

    def state_dict(self) -> dict[str, Any]:
        return {"simulator": snapshot(self.simulator), "random": list(self.random_state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self.simulator, state["simulator"])
        self.random_state = copy.deepcopy(state["random"])

    def detach(self) -> None:
        restore(self.simulator, snapshot(self.simulator))

    def get_random_state(self) -> list[Any]:
        """Returns the states of torch, NumPy and Python, after that of the GPU if VMAS uses one."""
        if self.simulator.device.type == "cuda":
            return [torch.cuda.get_rng_state(self.device), *self.random_state]
        return list(self.random_state)

    def set_random_state(self, state: list[Any]) -> None:
        if self.simulator.device.type == "cuda":
            torch.cuda.set_rng_state(state[0], self.device)
        self.random_state = state[-3:]

    def drawn_outside_torch(self) -> Any:
        return drawn_outside_torch(*self.random_state[1:])

    @contextmanager
    def _own_random_state(self) -> Iterator[None]:
        # VMAS has one random state for all envs in a process, so evaluation would disturb training.
        Environment.vmas_random_state[:] = self.random_state
        yield
        self.random_state = list(Environment.vmas_random_state)

    def _agent_spec(self, agent: str, group: str, position: int) -> AgentSpec:
        # TorchRL's `unbatched` specs keep the envs' dimension if a group's agents differ.
        observation, acted = (
            specs[group].unbind(1)[position][0]
            for specs in (self._env.full_observation_spec, self._env.full_action_spec)
        )
        self._action_specs[agent] = action = acted["action"]
        copies = self.settings.carry_over.action_copies
        if copies > 1 and isinstance(self._env.full_action_spec[group], StackedComposite):
            action = action.expand(copies, *action.shape)
        observed = {k: x for k, x in flat(observation).items() if k.startswith("observation")}
        return agent_spec(observed, {"action": action})

    def _action_of(self, agent: str, heads: Tensors) -> Tensor:
        spec = self._action_specs[agent]
        if isinstance(spec, MultiCategorical):
            return as_action("action", spec, heads)
        action = heads["action"]
        return action[:, : spec.shape[-1]] if action.is_floating_point() else action

    def _view(self, group: str, seen: list[Any]) -> View:
        agents = [
            {path: as_observation(x) for path, x in dotted_leaves(seen[place], "observation")}
            for place in self._places[group]
        ]
        observation = stacked_observations(agents, self.groups[group])
        return self.blank_view(group)._replace(observation=observation)


def drawn_outside_torch(of_numpy: Any = None, of_python: Any = None) -> Any:
    """Returns a value that changes with each draw from NumPy's generator or Python's."""
    state: Any = of_numpy or np.random.get_state()
    return state[1].tobytes(), state[2:], of_python or random.getstate()


@contextmanager
def _only_batched_infos(simulator: Environment) -> Iterator[None]:
    """TorchRL makes a spec for each entry, and fails on any that VMAS itself lets through."""
    scenario, info = simulator.scenario, simulator.scenario.info

    def batched(agent: Any) -> Tensors:
        given = (info(agent) or {}).items()
        return {
            k: x for k, x in given if isinstance(x, Tensor) and x.shape[:1] == (simulator.num_envs,)
        }

    scenario.info = batched
    try:
        yield
    finally:
        del scenario.info


def _make_simulator(settings: EnvSettings) -> Environment:
    task = settings.task
    scenario = load(task.env, "Scenario")() if isinstance(task, CustomTaskConfig) else task.scenario
    if ours := task.kwargs.keys() & _SET_BY_MARLTUI.keys():
        raise UsageError(
            f"marltui sets VMAS's {min(ours)} itself. Use {_SET_BY_MARLTUI[min(ours)]}."
        )
    arguments = {"continuous_actions": settings.continuous, "clamp_actions": True} | task.arguments
    arguments = {key: value for key, value in arguments.items() if key not in _ONLY_FORM}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="Scenario kwargs: .* not used")
        try:
            return vmas.make_env(
                scenario,
                num_envs=settings.n_envs,
                device=settings.device,
                seed=settings.seed,
                grad_enabled=settings.with_grad,
                **arguments,
            )
        except UserWarning as warning:
            unused = [key for key in task.arguments if repr(key) in str(warning)]
            raise UsageError(f"{task.name} takes no argument {', '.join(unused)}.") from None
