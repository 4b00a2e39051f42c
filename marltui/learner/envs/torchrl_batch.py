"""Making a batch of the user's TorchRL env, and its transforms' state.

This is the one place that uses TorchRL's private members.
"""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torchrl.envs import EnvBase, ParallelEnv, PettingZooWrapper, SerialEnv, TransformedEnv
from torchrl.envs.batched_envs import _dispatch_caller_parallel

from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.spec import GroupMap
from marltui.learner.user_code import load, parameters_of


class Batched:
    def __init__(self, settings: EnvSettings) -> None:
        """A factory that takes `num_envs` makes the whole batch. Any other makes one env a call."""
        task = settings.task
        assert isinstance(task, CustomTaskConfig)
        offered = {"num_envs": settings.n_envs, "device": settings.device}
        taken = parameters_of(load(task.env))
        arguments = {key: value for key, value in offered.items() if key in taken} | task.arguments
        self.turn_based = bool(arguments.pop("turn_based"))
        make = partial(_make_one, task.env, arguments)
        self.env = make()
        base, self.transformed = _base_of(self.env), isinstance(self.env, TransformedEnv)
        self.turn_based |= isinstance(base, PettingZooWrapper) and not base.parallel
        self.groups, self.make_one = _groups_of(self.env), make
        self.is_of_copies = not self.env.batch_size
        limit = settings.envs_per_process
        if not (self.is_of_copies or isinstance(base, ParallelEnv)) and settings.n_envs > limit:
            raise UsageError(
                f"{task.env} makes its own batch, so experiment.envs_per_process can't part it."
            )
        if self.is_of_copies:
            self.env.close(raise_if_closed=False)
            in_workers = settings.workers and (settings.training or not self.transformed)
            self.env = (ParallelEnv if in_workers else SerialEnv)(settings.n_envs, make)
            self.env._allow_done_after_reset = True
        if (size := list(self.env.batch_size)) != [settings.n_envs]:
            raise UsageError(
                f"{task.env} has batch size {size}, not [{settings.n_envs}]. Give the factory a "
                "`num_envs` argument."
            )

    @property
    def copies(self) -> list[EnvBase]:
        """The copies of the user's env that are in this process."""
        if not isinstance(self.env, SerialEnv):
            return [self.env]
        if self.env.is_closed:
            self.env.start()
        return list(self.env._envs)

    def action_specs(self) -> list[list[Any]]:
        """Wherever the env may have set a mask, as `masks_in` takes them."""
        if self.is_of_copies and isinstance(self.env, ParallelEnv):
            return _side_by_side(self.env.marltui_action_specs())
        return _action_specs_of(self.env)

    def transform_states(self) -> list[dict[str, Any]]:
        """Returns one state for each copy, or one for the whole batch."""
        state = self.env.state_dict()
        states = list(state.values()) if "worker0" in state else [state]
        return [{k: x for k, x in each.items() if not nn.parameter.is_lazy(x)} for each in states]

    def load_transform_states(self, states: list[dict[str, Any]], frozen: bool) -> None:
        """Buffers that have a row for each env, such as stacked frames, begin anew."""
        self.env.reset()  # some transforms make their state only as they see data
        present = self.transform_states()
        fitting = [
            own | {k: x for k, x in states[n % len(states)].items() if _fits(x, own.get(k))}
            for n, own in enumerate(present)
        ]
        if isinstance(self.env, TransformedEnv):
            self.env.load_state_dict(fitting[0], strict=False)
        else:
            self.env.load_state_dict({f"worker{n}": state for n, state in enumerate(fitting)})
        for copy in self.copies if frozen else ():
            for transform in copy.transform.modules():
                getattr(transform, "freeze", lambda: None)()


def _make_one(reference: str, arguments: dict[str, Any]) -> EnvBase:
    env = load(reference)(**arguments)
    if not isinstance(env, EnvBase):
        raise UsageError(f"{reference} gave a {type(env).__name__}, not a TorchRL env.")
    _base_of(env)._allow_done_after_reset = True
    if not env.batch_size:
        env._step = partial(_completed_step, env, env._step)
        env.marltui_action_specs = partial(_action_specs_of, env)  # for a worker to be asked
    return env


def _completed_step(env: EnvBase, step: Any, data: Any) -> Any:
    """`SerialEnv` passes by `step`, which is what gives rewards and flags their shapes."""
    return env._step_proc_data(step(data))


def _action_specs_of(env: EnvBase) -> list[list[Any]]:
    """A wrapper's specs, and a batch's, are only copies of those that its envs change."""
    own = [[env.full_action_spec]]
    if isinstance(env, TransformedEnv):
        return own + _action_specs_of(env.base_env)
    if isinstance(env, SerialEnv):
        return _side_by_side([*map(_action_specs_of, env._envs)])
    if isinstance(env, ParallelEnv):
        return [_dispatch_caller_parallel("full_action_spec", env)()]
    return own


def _side_by_side(by_env: list[list[list[Any]]]) -> list[list[Any]]:
    return [[spec for own in source for spec in own] for source in zip(*by_env, strict=True)]


def _base_of(env: EnvBase) -> EnvBase:
    return _base_of(env.base_env) if isinstance(env, TransformedEnv) else env


def _fits(stored: Any, present: Any) -> bool:
    return present is not None and (not isinstance(stored, Tensor) or stored.shape == present.shape)


def _groups_of(env: EnvBase) -> GroupMap:
    actions, base = env.full_action_spec, _base_of(env)
    # A batch of copies would pass the question on to them, and they haven't started.
    own = None if isinstance(base, SerialEnv | ParallelEnv) else getattr(env, "group_map", None)
    groups = {}
    for name, spec in actions.items():
        if not hasattr(spec, "keys") or spec.ndim != len(env.batch_size) + 1:
            raise UsageError(
                f"The env's action {name!r} has no agent dimension. Put each group's specs in a "
                "Composite of shape [n_agents], under the group's name."
            )
        groups[name] = [f"{name}_{position}" for position in range(spec.shape[-1])]
    if isinstance(own, dict) and own.keys() == groups.keys():  # a transform may have renamed them
        return {name: list(map(str, members)) for name, members in own.items()}
    return groups
