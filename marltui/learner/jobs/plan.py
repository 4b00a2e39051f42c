"""What a config will build and how much memory it will take, for `plan` and for the queue."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from marltui.config.validation import validate
from marltui.errors import one_line
from marltui.hardware.cores import auto_threads
from marltui.learner.callbacks import make_callback
from marltui.learner.envs.factory import count_workers, make_env
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.machine import choose_machine, gpus_present, place
from marltui.learner.memory.forecaster import Forecaster, held_now
from marltui.learner.trainer import Trainer
from marltui.learner.user_code import allow_imports_from

# An env worker's own Python, with NumPy and Gymnasium.
WORKER_BYTES = 60 * 2**20


def plan(values: dict[str, Any]) -> dict[str, Any]:
    """Simulators that are built one by one can take seconds each, so two stand for them all."""
    allow_imports_from(str(Path.cwd()))
    config, cpu = validate(values), torch.device("cpu")
    for callback in config.callbacks:
        make_callback(callback)
    in_process = config.with_experiment(parallel_collection=False)
    n_built = config.n_envs if config.task.family.vectorised else 1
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


def survey(configs: list[dict[str, Any]]) -> dict[str, Any]:
    """What each will take, up to the first that couldn't start. Also the GPUs in CUDA's order."""
    sizes, fault = [], None
    try:
        for values in configs:
            sizes.append(_size(values))
    except Exception as error:
        fault = one_line(error)
    gpus = [f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(gpus_present())]
    return {"sizes": sizes, "fault": fault, "gpus": gpus}


def _size(values: dict[str, Any]) -> dict[str, Any]:
    config = validate(values)
    machine = choose_machine(config)
    try:
        memory = plan(values)["memory"]
    except Exception:  # a model that can't be planned may still train, if it can be built
        memory = None
        with tempfile.TemporaryDirectory() as scratch:
            Trainer(config, machine, scratch=Path(scratch)).close()
    return {"machine": machine.model_dump(), "memory": memory}
