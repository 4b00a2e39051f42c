"""A vectorised simulator whose settings have changed, while the episodes from before go on."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from marltui.config.sections.tasks import TaskConfig, task_schema
from marltui.learner.envs.grouped import GroupedEnv, Outcome, View
from marltui.learner.tensors import Tensors, either


class Replacement(GroupedEnv):
    """Every simulator steps all envs. Each env counts in the one that its episode began in."""

    def __init__(self, envs: Sequence[GroupedEnv], playing_in: Tensor) -> None:
        super().__init__(envs[-1].settings)
        self._envs, self._playing_in = list(envs), playing_in
        self.groups, self.notices = envs[-1].groups, envs[-1].notices
        self.uncompiled_because = envs[-1].uncompiled_because
        self._views: dict[str, View] = {}

    @classmethod
    def of(cls, old: GroupedEnv, new: GroupedEnv) -> "Replacement":
        if isinstance(old, Replacement):
            return cls([*old._envs, new], old._playing_in)
        return cls([old, new], torch.zeros(old.n_envs, dtype=torch.long, device=old.device))

    def reset(self, which: Tensor) -> dict[str, View]:
        self._playing_in = self._playing_in.masked_fill(which, len(self._envs) - 1)
        views = self._envs[-1].reset(which)
        views = either(which, views, self._views or views)
        kept = self._playing_in.unique()
        self._envs = [self._envs[number] for number in kept.tolist()]
        self._playing_in = torch.searchsorted(kept, self._playing_in)
        return views

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        steps = [env.step(actions) for env in self._envs]
        for name in self.groups:  # a setting may add or remove a key of `info`
            infos = [outcomes[name].info for outcomes, _ in steps]
            for key, like in {key: x for info in infos for key, x in info.items()}.items():
                for info in infos:
                    info.setdefault(key, like * torch.nan)
        outcomes, over = steps[0]
        for number, step in enumerate(steps[1:], 1):
            outcomes, over = either(self._playing_in == number, step, (outcomes, over))
        self._views = {name: outcome.view for name, outcome in outcomes.items()}
        return outcomes, over

    def settled(self) -> GroupedEnv:
        return self if len(self._envs) > 1 else self._envs[0]

    def begin_batch(self, n_steps: int, is_last: bool) -> None:
        for env in self._envs:
            env.begin_batch(n_steps, is_last)

    def end_batch(self) -> None:
        for env in self._envs:
            env.end_batch()

    def hand_back(self) -> None:
        for env in self._envs:
            env.hand_back()

    def detach(self) -> None:
        for env in self._envs:
            env.detach()

    def state_dict(self) -> dict[str, Any]:
        return {
            "tasks": [env.settings.task.model_dump(mode="json") for env in self._envs],
            "states": [env.state_dict() for env in self._envs],
            "playing_in": self._playing_in,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for env, own in zip(self._envs, state["states"], strict=True):
            env.load_state_dict(own)
        self._playing_in = state["playing_in"].to(self.device, copy=True)


def fit_for(
    state: dict[str, Any], env: GroupedEnv, task: TaskConfig, build: Callable[[TaskConfig], Any]
) -> GroupedEnv:
    """Returns an env that can load a state saved under `task`, which is `env` if that can."""
    if "tasks" in state:
        tasks = (task_schema(each["name"]).model_validate(each) for each in state["tasks"])
        return Replacement([*map(build, tasks)], state["playing_in"])
    return build(task) if isinstance(env, Replacement) or env.settings.task != task else env
