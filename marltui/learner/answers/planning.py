"""`python -m marltui.learner.answers.planning`: the plan of the config on stdin, both as JSON."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from marltui.config.validation import validate
from marltui.hardware.cores import auto_threads
from marltui.learner.answers.answering import answer
from marltui.learner.envs.factory import count_workers, make_env
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.machine import place
from marltui.learner.memory.forecaster import Forecaster, held_now
from marltui.learner.user_code import allow_imports_from

# An env worker's own Python, with NumPy and Gymnasium.
WORKER_BYTES = 60 * 2**20


def plan(values: dict[str, Any]) -> dict[str, Any]:
    """Simulators that are built one by one can take seconds each, so two stand for them all."""
    allow_imports_from(str(Path.cwd()))
    config, cpu = validate(values), torch.device("cpu")
    in_process = config.with_experiment(parallel_collection=False)
    n_built = config.n_envs if config.task.family == "vmas" else 1
    with ExitStack() as stack:

        def build() -> GroupedEnv:
            env = make_env(in_process, n_built, 0, cpu, training=False)
            return stack.enter_context(closing(env))

        bare, env = held_now(), build()
        views = env.reset_all()
        base = held_now()
        if n_built < config.n_envs:
            build()
            each = max(held_now() - base, 0)
            threads = config.experiment.threads
            threads = auto_threads() if threads == "auto" else threads
            n_workers = min(count_workers(config, threads), config.n_envs)
            simulator = base - bare - each
            base += (config.n_envs - 1) * each + n_workers * (WORKER_BYTES + simulator)
        return Forecaster(place(config), env.groups, views, base).plan(config).model_dump()


if __name__ == "__main__":
    answer(lambda: plan(json.load(sys.stdin)))
