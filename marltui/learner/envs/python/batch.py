"""Many copies of a Python simulator, as one batch of tensors."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marltui.learner.envs.grouped import EnvSettings, GroupedEnv, Outcome, View
from marltui.learner.envs.picture import Picture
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
        described = self._answers()[0]
        self.arrange(*described)
        self._ask([("arrange", self.groups, described.state)] * self.n_envs)
        self._frames: list[Any] = [None] * self.n_envs

    def check_closely(self) -> None:
        self._ask([("check_closely",)] * self.n_envs)

    def reset(self, which: Tensor) -> dict[str, View]:
        outcomes, _ = self._call([("reset",) if chosen else None for chosen in which.tolist()])
        return {name: outcome.view for name, outcome in outcomes.items()}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        arrays = map_tensors(lambda action: action.numpy(force=True), actions)
        return self._call([("step", take(arrays, env)) for env in range(self.n_envs)])

    def render(self) -> Picture | None:
        first = self._workers[0]
        first.ask([("render",), *[None] * (first.size - 1)])
        picture: Picture | None = first.answers()[0]
        return picture

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _ask(self, calls: Sequence[tuple[Any, ...] | None]) -> list[Any]:
        remaining = iter(calls)
        for worker in self._workers:
            worker.ask(list(islice(remaining, worker.size)))
        return self._answers()

    def _call(self, calls: Sequence[tuple[Any, ...] | None]) -> tuple[dict[str, Outcome], Tensor]:
        self._frames = [new or old for new, old in zip(self._ask(calls), self._frames, strict=True)]
        for frame in self._frames:
            self.masking.update(frame.masking)
            self.notices = frame.notices | self.notices

        arrays = ((frame.groups, frame.state, frame.over) for frame in self._frames)
        groups, state, over = map_tensors(self._stack, *arrays)
        state = take(state, (slice(None), None))
        outcomes = {}
        for name, group in groups.items():
            view = View(group.observation, group.alive, group.action_mask, state)
            outcomes[name] = Outcome(group.reward, group.terminated, view, self._info(name))
        return outcomes, over

    def _info(self, group: str) -> Tensors:
        agents, arrays = self.groups[group].agents, dict[str, Any]()
        for env, frame in enumerate(self._frames):
            for position, agent in enumerate(agents if frame.infos else ()):
                for key, number in frame.infos.get(agent, {}).items():
                    if key not in arrays:
                        arrays[key] = np.full((self.n_envs, len(agents)), np.nan, np.float32)
                    arrays[key][env, position] = number
        return {key: torch.from_numpy(array).to(self.device) for key, array in arrays.items()}

    def _answers(self) -> list[Any]:
        return [answer for worker in self._workers for answer in worker.answers()]

    def _stack(self, *arrays: Any) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.device)
