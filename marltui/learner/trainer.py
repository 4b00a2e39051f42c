"""Training itself, with no knowledge of run folders or commands."""

from collections.abc import Callable
from typing import Any

import torch

from marltui.config.schema import Config
from marltui.config.sharing import Sharing, check_group, sharing_by_group
from marltui.errors import MarltuiError, UsageError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.ppo import Ppo
from marltui.learner.collection import Collector
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.evaluation import evaluate
from marltui.learner.machine import gpus_of, memory_metrics
from marltui.learner.probes import probing, return_metrics
from marltui.learner.randomness import Randomness, derive_seed
from marltui.runs.records import Machine


class Trainer:
    def __init__(self, config: Config, machine: Machine) -> None:
        self.config, self.experiment, self.machine = config, config.experiment, machine
        self.frames_per_iteration = self.experiment.frames_per_iteration
        self.iteration = self.frames = 0
        self.seconds = 0.0
        self.last_returns: dict[str, float] = {}

        self.collector = Collector(
            self._make_env(self.experiment.n_envs, derive_seed(config.seed, "env"))
        )
        self.randomness = Randomness(gpus_of(machine))
        self.randomness.seed(derive_seed(config.seed, "training"))
        specs, device = self.collector.env.groups, torch.device(machine.train_device)
        sharing = sharing_by_group(self.experiment.share_policy_params, list(specs))
        self.groups: dict[str, Algorithm] = {
            name: Ppo(config, spec, sharing[name], device) for name, spec in specs.items()
        }

    @property
    def iterations_left(self) -> int:
        return self.experiment.iterations_left(self.iteration, self.frames)

    def passed(self, interval: int) -> bool:
        """Whether the last iteration reached a multiple of this many frames."""
        return interval > 0 and self.frames % interval < self.frames_per_iteration

    def iterate(
        self, safe_point: Callable[[], None], clock: Callable[[], float]
    ) -> dict[str, float]:
        """Collect a batch and train every group on it. Returns the iteration's metrics."""
        began = clock()
        metrics: dict[str, float] = {}
        batch = self.collector.collect(self.groups, self.experiment.steps_per_iteration, safe_point)
        for name, group in self.groups.items():
            metrics |= return_metrics("return", group.spec, batch.returns[name])
            if (latest := metrics.get(f"return/{name}")) is not None:
                self.last_returns[name] = latest
            with probing(group, metrics):
                for _ in group.learn(batch.experience.pop(name)):
                    safe_point()
        self.iteration += 1
        self.frames += self.frames_per_iteration
        fps = self.frames_per_iteration / (clock() - began)

        due = self.experiment.evaluation and self.passed(self.experiment.evaluation_interval)
        if due and not self._broken_modules():
            metrics |= self._evaluate(safe_point)
        self.seconds += clock() - began
        counters = {"frames": self.frames, "time": self.seconds, "fps": fps}
        return counters | metrics | memory_metrics(self.machine)

    def check_finite(self) -> None:
        if broken := self._broken_modules():
            raise MarltuiError(
                f"The weights of {' and '.join(broken)} became NaN or infinite in iteration "
                f"{self.iteration}. No checkpoint holds them. Try a lower experiment.lr."
            )

    def share(self, sharing: Sharing, group: str | None) -> dict[str, bool]:
        """Switch one group or all, or none if any can't. Returns whether each one changed."""
        if group is not None:
            check_group(group, list(self.groups))
        elif not isinstance(sharing, bool) and len(self.groups) > 1:
            raise UsageError(f"Blocks need a --group: {' or '.join(self.groups)}.")
        chosen = self.groups if group is None else {group: self.groups[group]}
        try:
            policies = {name: each.policy_under(sharing) for name, each in chosen.items()}
        except torch.OutOfMemoryError:
            raise MarltuiError("The new weights don't fit in the GPU's memory.") from None
        changed = {name: each.sharing != sharing for name, each in chosen.items()}
        for name, each in chosen.items():
            each.adopt(sharing, policies[name])
        return changed

    def state_dict(self) -> dict[str, Any]:
        return {
            "iteration": self.iteration,
            "frames": self.frames,
            "seconds": self.seconds,
            "last_returns": self.last_returns,
            "groups": {name: group.state_dict() for name, group in self.groups.items()},
            "collector": self.collector.state_dict(),
            "random": self.randomness.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.iteration, self.frames = state["iteration"], state["frames"]
        self.seconds, self.last_returns = state["seconds"], state["last_returns"]
        for name, group in self.groups.items():
            group.load_state_dict(state["groups"][name])
        self.collector.load_state_dict(state["collector"])
        self.randomness.load_state_dict(state["random"])

    def _broken_modules(self) -> list[str]:
        return [
            f"{name}'s {part}"
            for name, group in self.groups.items()
            for part, module in group.modules.items()
            if not all(weight.isfinite().all() for weight in module.weights)
        ]

    def _evaluate(self, safe_point: Callable[[], None]) -> dict[str, float]:
        experiment = self.experiment
        metrics: dict[str, float] = {}
        number = 0 if experiment.evaluation_static else self.iteration
        with self.randomness.set_aside(derive_seed(self.config.seed, "evaluation", number)):
            seed = derive_seed(self.config.seed, "evaluation env", number)
            env = self._make_env(experiment.evaluation_episodes, seed)
            greedy = experiment.evaluation_deterministic_actions
            for name, returns in evaluate(env, self.groups, greedy, safe_point).items():
                metrics |= return_metrics("eval_return", env.groups[name], returns)
        return metrics

    def _make_env(self, n_envs: int, seed: int) -> GroupedEnv:
        device = torch.device(self.machine.sampling_device)
        continuous = self.experiment.prefer_continuous_actions
        return VmasEnvs(self.config.task, n_envs, seed, device, continuous)
