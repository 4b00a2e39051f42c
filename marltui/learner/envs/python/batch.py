"""Many copies of a Python simulator, as one batch of tensors."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marltui.config.sections.tasks import TaskConfig
from marltui.learner.envs.codec import LeftOut
from marltui.learner.envs.grouped import EnvSettings, GroupedEnv, Outcome, View
from marltui.learner.envs.info import MOST_INFO_KEYS
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.codec import SpacesCodec
from marltui.learner.envs.python.episodes import Frame
from marltui.learner.envs.python.simulator import Setup
from marltui.learner.envs.python.workers import LocalWorker, ProcessWorker
from marltui.learner.randomness import derive_seed
from marltui.learner.tensors import Tensors, map_tensors, take


class PythonEnvs(GroupedEnv):
    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        # Some simulators pass their seed on as a signed 32-bit number.
        seeds = (derive_seed(settings.seed, "copy", n) % 2**31 for n in range(self.n_envs))
        setups = [
            Setup(*each, settings.continuous, settings.with_state) for each in enumerate(seeds)
        ]
        parts = np.array_split(range(self.n_envs), min(settings.workers, self.n_envs) or 1)
        self._parts = [slice(part[0], part[-1] + 1) for part in parts]
        kind = ProcessWorker if settings.workers else LocalWorker
        self._workers = [kind(settings.task.model_dump(), setups[part]) for part in self._parts]
        described, *_ = (worker.answer() for worker in self._workers)
        self.arrange(*described)
        self._tell("arrange", self.groups, described.state)

    def check_closely(self) -> None:
        self._tell("check_closely")

    def follow(self, task: TaskConfig) -> None:
        self.settings = replace(self.settings, task=task)
        self._tell("follow", task.model_dump())

    def reset(self, which: Tensor) -> dict[str, View]:
        outcomes, _ = self._advance("reset", which)
        return {name: outcome.view for name, outcome in outcomes.items()}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        return self._advance("step", actions)

    def codec(self) -> SpacesCodec:
        worker = self._workers[0]
        assert isinstance(worker, LocalWorker), "a policy's env has no worker processes"
        simulator = worker.envs[0].simulator
        absent: LeftOut = "either" if simulator.agents_may_wait else "gone"
        absent = "waiting" if simulator.turn_based else absent
        return SpacesCodec(simulator.observation_spaces, simulator.action_spaces, absent)

    def render(self) -> Picture | None:
        self._workers[0].ask("render")
        picture: Picture | None = self._workers[0].answer()
        return picture

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _tell(self, method: str, *arguments: Any) -> None:
        for worker in self._workers:
            worker.ask(method, *arguments)
            worker.answer()

    def _advance(self, method: str, by_env: Any) -> tuple[dict[str, Outcome], Tensor]:
        """Give each worker its envs' part of the tensors, and join the frames that come back."""
        arrays = map_tensors(lambda x: x.numpy(force=True), by_env)
        for worker, part in zip(self._workers, self._parts, strict=True):
            worker.ask(method, take(arrays, part))
        frames: list[Frame] = [worker.answer() for worker in self._workers]
        for frame in frames:
            self.masking |= frame.masking
            self.notices = frame.notices | self.notices
            for (name, key), is_common in frame.flags.items():
                if len(known := self.flags.setdefault(name, {})) <= MOST_INFO_KEYS:
                    known.setdefault(key, True)
                if is_common and key in known:
                    self.common_flags.add(key)
        state: Any = map_tensors(self._tensor, *(frame.state for frame in frames))
        outcomes = {}
        for name in self.groups:
            parts = [frame.groups[name] for frame in frames]
            for key in {key: None for each in parts for key in each.info} if parts[1:] else ():
                for each in parts:
                    each.info.setdefault(key, np.full_like(each.reward, np.nan))
            group: Any = map_tensors(self._tensor, *parts)
            view = View(group.observation, group.alive, group.action_mask, state)
            outcomes[name] = Outcome(group.reward, group.terminated, view, group.info)
        return outcomes, self._tensor(*(frame.over for frame in frames))

    def _tensor(self, *arrays: Any) -> Tensor:
        """Returns a copy, since a worker's arrays may be in memory that it will write again."""
        return torch.from_numpy(np.concatenate(arrays)).to(self.device)
