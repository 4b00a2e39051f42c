"""Making a trainer's envs, which are compiled unless the config or the audit rules that out."""

from collections.abc import Callable, Iterable

import torch

from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.envs.auditing import Auditing
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import EnvCarryOver, GroupedEnv
from marltui.learner.randomness import derive_seed
from marltui.runs.state.audit import Simulator
from marltui.runs.state.records import Machine


class TrainingEnvs:
    def __init__(
        self, machine: Machine, announce: Callable[[str | None], None], difference: str | None
    ) -> None:
        """`difference` is one that the audit has found in this run's compiled simulator."""
        self._device, self._announce = torch.device(machine.sampling_device), announce
        self._difference = difference and f"it differed from VMAS {difference}"
        self.auditing = Auditing()
        self._told: set[str] = set()

    def make(
        self, config: Config, iteration: int, carry_over: EnvCarryOver, n_envs: int | None = None
    ) -> GroupedEnv:
        """With `n_envs`, the env is only to be looked at."""
        compiles = not (self._difference or config.uncompiled_because or n_envs)
        return make_env(
            config.with_experiment(parallel_collection=False) if n_envs else config,
            n_envs or config.n_envs,
            derive_seed(config.seed, "env", iteration),
            self._device,
            training=True,
            carry_over=carry_over._replace(auditing=self.auditing if compiles else None),
            announce=self._announce,
        )

    def allow_for(self, algorithms: Iterable[Algorithm], config: Config) -> None:
        """Tell the audit how much these have to do. A pass with gradients costs three without."""
        total = 0.0
        for algorithm in (x for x in algorithms if x.device.type == "cpu"):
            own = config.for_group(algorithm.spec.name).experiment
            replayed = own.off_policy_n_optimizer_steps * own.off_policy_train_batch_size
            passes = replayed / config.frames_per_iteration
            passes = own.on_policy_n_minibatch_iters if algorithm.on_policy else passes
            weights = (x.n_parameters / (max(x.blocks) + 1) for x in algorithm.modules.values())
            total += 3 * passes * len(algorithm.spec.agents) * sum(weights)
        self.auditing.multiplications = total

    def simulator(self, config: Config, env: GroupedEnv) -> Simulator:
        reason = self._difference or config.uncompiled_because or env.uncompiled_because
        return Simulator(compiled=not reason, reason=reason, audited_steps=self.auditing.steps)

    def new_notices(self, env: GroupedEnv) -> list[str]:
        """Each subject comes once, though a later env may have a notice on it too."""
        new = {subject: x for subject, x in env.notices.items() if subject not in self._told}
        self._told.update(new)
        return list(new.values())
