"""Many copies of a Python simulator, as one batch of tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marltui.config.tasks import TaskConfig
from marltui.learner.envs.grouped import EnvSettings, GroupedEnv, Outcome, View
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.episodes import Frame
from marltui.learner.envs.python.simulator import Identity
from marltui.learner.envs.python.workers import LocalWorker, ProcessWorker, WorkerSettings
from marltui.learner.randomness import derive_seed
from marltui.learner.tensors import Tensors, map_tensors, take


class PythonEnvs(GroupedEnv):
    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        # Some simulators pass their seed on as a signed 32-bit number.
        seeds = (derive_seed(settings.seed, "copy", n) % 2**31 for n in range(self.n_envs))
        copies = [Identity(seed, number) for number, seed in enumerate(seeds)]
        task, kind = settings.task.model_dump(), ProcessWorker if settings.workers else LocalWorker
        parts = np.array_split(range(self.n_envs), min(settings.workers, self.n_envs) or 1)
        self._workers = [
            kind(
                WorkerSettings(
                    task, settings.continuous, settings.with_state, [copies[n] for n in part]
                )
            )
            for part in parts
        ]
        self._parts = [slice(part[0], part[-1] + 1) for part in parts]
        described, *_ = (worker.answer() for worker in self._workers)
        self.arrange(*described)
        self._ask("arrange", lambda _: (self.groups, described.state))

    def check_closely(self) -> None:
        self._ask("check_closely", lambda _: ())

    def follow(self, task: TaskConfig) -> None:
        self.settings = replace(self.settings, task=task)
        self._ask("follow", lambda _: (task.model_dump(),))

    def reset(self, which: Tensor) -> dict[str, View]:
        chosen = which.numpy(force=True)
        outcomes, _ = self._joined(self._ask("reset", lambda part: (chosen[part],)))
        return {name: outcome.view for name, outcome in outcomes.items()}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        arrays = map_tensors(lambda action: action.numpy(force=True), actions)
        return self._joined(self._ask("step", lambda part: (take(arrays, part),)))

    def render(self) -> Picture | None:
        self._workers[0].ask("render")
        picture: Picture | None = self._workers[0].answer()
        return picture

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _ask(self, method: str, arguments: Callable[[slice], tuple[Any, ...]]) -> list[Any]:
        for worker, part in zip(self._workers, self._parts, strict=True):
            worker.ask(method, *arguments(part))
        return [worker.answer() for worker in self._workers]

    def _joined(self, frames: list[Frame]) -> tuple[dict[str, Outcome], Tensor]:
        for frame in frames:
            self.masking |= frame.masking
            self.notices = frame.notices | self.notices
        state: Any = map_tensors(self._tensor, *(frame.state for frame in frames))
        outcomes = {}
        for name in self.groups:
            parts = [frame.groups[name] for frame in frames]
            for key in {key: None for part in parts for key in part.info} if parts[1:] else ():
                for part in parts:
                    part.info.setdefault(key, np.full_like(part.reward, np.nan))
            group: Any = map_tensors(self._tensor, *parts)
            view = View(group.observation, group.alive, group.action_mask, state)
            outcomes[name] = Outcome(group.reward, group.terminated, view, group.info)
        return outcomes, self._tensor(*(frame.over for frame in frames))

    def _tensor(self, *arrays: Any) -> Tensor:
        """A copy, since a worker's arrays may be in memory that it will write again."""
        return torch.from_numpy(np.concatenate(arrays)).to(self.device)
