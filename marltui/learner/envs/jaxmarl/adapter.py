"""A batch of JaxMARL's envs as tensors, which share their memory with JAX's arrays."""

import json
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from marltui.config.sections.tasks import task_schema
from marltui.learner.envs.grouped import EnvSettings, GroupedEnv, Outcome, View
from marltui.learner.envs.jaxmarl.games import Game, make_game
from marltui.learner.envs.jaxmarl.runtime import compiled, device_beside
from marltui.learner.envs.jaxmarl.stepping import Carry, Description, Stepper
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.codec import SpacesCodec
from marltui.learner.envs.spec import Box, GroupSpec, group_by_name
from marltui.learner.tensors import Tensors, map_tensors

SHAPING = "shaped_reward"


class _Programs:
    """Each is compiled when it is first needed, since many envs are made only for their specs."""

    def __init__(
        self, stepper: Stepper, groups: dict[str, GroupSpec], n_envs: int, device: Any
    ) -> None:
        def shaped(dtype: Any, *shape: int) -> Any:
            sharding = jax.sharding.SingleDeviceSharding(device)
            return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

        actions = {
            name: {
                key: shaped(np.float32, n_envs, len(group.agents), head.size)
                if isinstance(head, Box)
                else shaped(np.int32, n_envs, len(group.agents))
                for key, head in group.action.items()
            }
            for name, group in groups.items()
        }
        first = jax.eval_shape(stepper.begin, shaped(np.uint32, n_envs, 2))
        self.blank: Carry = jax.tree.map(lambda x: shaped(x.dtype, *x.shape), first)
        self._restart = jax.jit(stepper.restart).trace(self.blank, shaped(bool, n_envs))
        self._step = jax.jit(stepper.step).trace(self.blank, actions, shaped(np.int32))
        self.outcomes: dict[str, Outcome] = self._step.out_info[1]
        """As `blank`, only shapes and types."""

    @cached_property
    def restart(self) -> Any:
        return compiled(self._restart)

    @cached_property
    def step(self) -> Any:
        return compiled(self._step)


class _Built(NamedTuple):
    game: Game
    described: Description
    programs: dict[object, _Programs]


@lru_cache(maxsize=4)
def _built(task: str, with_state: bool) -> _Built:
    """Each evaluation makes its envs anew, and would otherwise trace them for seconds."""
    values = json.loads(task)
    game = make_game(task_schema(values["name"]).model_validate(values))
    return _Built(game, Description(game, with_state), {})


class JaxEnvs(GroupedEnv):
    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        task, self._jax_device = settings.task, device_beside(self.device)
        key = task.model_dump_json(exclude={"max_steps", "label"})
        self._game, self._described, programs = _built(key, settings.with_state)
        agents = self._described.agents
        self.arrange(agents, group_by_name(list(agents)), self._described.state)
        if (kind := (str(self.agents), self.n_envs, self._jax_device)) not in programs:
            stepper = Stepper(self._game, self._described, self.groups)
            programs[kind] = _Programs(stepper, self.groups, self.n_envs, self._jax_device)
        self._programs, outcomes = programs[kind], programs[kind].outcomes
        self.masking |= {k for k, x in outcomes.items() if x.view.action_mask.shape[-1]}
        if any(SHAPING in outcome.info for outcome in outcomes.values()):
            self.groups = {name: x.shaped_by(SHAPING) for name, x in self.groups.items()}
        self._limit = self._put(np.int32(min(task.max_steps or 2**31, 2**31 - 1)))
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._programs.blank)
        keys = np.random.default_rng(settings.seed).integers(2**32, size=(self.n_envs, 2))
        blank.playing.key[:] = keys
        self._carry: Carry = self._put(blank)
        self._restarted: Tensor | None = None
        """The envs whose episodes the last step ended. It has begun their next ones already."""
        self._note_oddities()
        if settings.training:  # a curriculum steps its new envs before it resets any
            settings.announce("compiling the env")
            _ = self._programs.step, self.reset_all()
            settings.announce(None)

    @property
    def gpu_bytes(self) -> int:
        """XLA's own count for a step."""
        sizes = self._programs.step.memory_analysis()
        parts = ("argument", "output", "temp", "generated_code")
        return sum(getattr(sizes, f"{part}_size_in_bytes") for part in parts)

    def reset(self, which: Tensor) -> dict[str, View]:
        if which is not self._restarted:
            self._carry = self._programs.restart(self._carry, self._array(which))
        self._restarted, views = None, self._carry.playing.views
        return {name: self._view(name, views[name]) for name in self.groups}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        given = map_tensors(self._array, actions)
        self._carry, outcomes, over = self._programs.step(self._carry, given, self._limit)
        self._restarted = self._tensor(over)
        return {name: self._outcome(name, outcomes[name]) for name in self.groups}, self._restarted

    def codec(self) -> SpacesCodec:
        return SpacesCodec(self._described.sees, self._described.does)

    def render(self) -> Picture | None:
        first = jax.tree.map(lambda x: np.asarray(x)[0], self._carry.playing.state)
        return self._game.picture(first)

    def state_dict(self) -> dict[str, Any]:
        """As bytes, since a checkpoint can't hold all of JAX's types."""
        arrays = (np.array(x).reshape(-1).view(np.uint8) for x in jax.tree.leaves(self._carry))
        return {"carry": [*map(torch.from_numpy, arrays)]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        present, structure = jax.tree.flatten(self._carry)
        pairs = zip(state["carry"], present, strict=True)
        arrays = (np.array(x.numpy(force=True)).view(y.dtype).reshape(y.shape) for x, y in pairs)
        self._carry, self._restarted = structure.unflatten([*map(self._put, arrays)]), None

    def _note_oddities(self) -> None:
        if self._game.resets_itself:
            self.notices["step"] = (
                "The env has a `step` of its own, which hides an episode's last observation. So "
                "its time limit counts as a termination. With only `step_env`, it is bootstrapped."
            )
        if self.device.type == "cuda" and self._jax_device.platform != "gpu":
            self.notices["jax"] = (
                "JAX has no GPU here, so the envs step on the CPU. To change that, install JAX's "
                "CUDA build."
            )

    def _outcome(self, name: str, given: Outcome) -> Outcome:
        info = {key: self._tensor(x) for key, x in given.info.items()}
        view = self._view(name, given.view)
        return Outcome(self._tensor(given.reward), self._tensor(given.terminated), view, info)

    def _view(self, name: str, given: View) -> View:
        """JAX sorts a dict's keys, and the networks take the entries in the spec's order."""
        group = self.groups[name]
        return View(
            {key: self._tensor(given.observation[key]) for key in group.observation},
            self._tensor(given.alive),
            self._tensor(given.action_mask),
            {key: self._tensor(given.state[key]) for key in group.state},
        )

    def _tensor(self, array: Any) -> Tensor:
        return from_dlpack(array).to(self.device)

    def _array(self, tensor: Tensor) -> Any:
        tensor = tensor.int() if tensor.dtype == torch.long else tensor.detach().contiguous()
        is_host = self._jax_device.platform == "cpu"  # NumPy's way in is the quicker
        return tensor.numpy(force=True) if is_host else jax.dlpack.from_dlpack(tensor)

    def _put(self, array: Any) -> Any:
        return jax.device_put(array, self._jax_device)
