"""What a config will build and how much memory it will take, for `plan` and for the queue."""

import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from marltui.config.code import code_in, mirrored
from marltui.config.composing.validation import validate
from marltui.config.limits import PATIENCE_AT_START
from marltui.config.schema import Config
from marltui.config.sections.models import CustomModelConfig
from marltui.errors import one_line
from marltui.hardware.cores import auto_threads
from marltui.learner.algorithms.factory import make_algorithms
from marltui.learner.callbacks import make_callback
from marltui.learner.code.imports import allow_imports_from, importing_from
from marltui.learner.code.keeper import CodeKeeper
from marltui.learner.data.rehearsal import try_out
from marltui.learner.envs.factory import count_workers, make_env, workers_for_limit
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.machine import choose_machine, gpus_present, place
from marltui.learner.memory.forecaster import Forecaster, held_now
from marltui.learner.models.mixing import refuse_mixing
from marltui.learner.opponents.players import learned
from marltui.learner.randomness import Randomness
from marltui.learner.trainer import Trainer
from marltui.runs.code.mirror import mirror_of
from marltui.runs.code.store import CodeStore
from marltui.runs.state.forecast import Plan

# An env worker's own Python, with NumPy and Gymnasium.
WORKER_BYTES = 60 * 2**20
# LLVM and its machine code. The envs here aren't compiled, since that can take seconds.
COMPILER_BYTES = 36 * 2**20
# What compiling the tapes leaves, since that happens in the learner's own process.
TAPE_BYTES = 20 * 2**20
# Enough to take the user's algorithm through each of its phases.
TINY: dict[str, Any] = {
    **dict.fromkeys(["train_device", "sampling_device", "buffer_device"], "cpu"),
    **dict.fromkeys(["evaluation", "parallel_collection", "capture", "compile_env"], False),
    **{f"{kind}_policy_collected_frames_per_batch": 16 for kind in ("on", "off")},
    **dict.fromkeys(["on_policy_minibatch_size", "off_policy_train_batch_size"], 4),
    "on_policy_n_minibatch_iters": 1,
    "off_policy_n_optimizer_steps": 4,
    "off_policy_memory_size": 16,
}


def plan(values: dict[str, Any]) -> dict[str, Any]:
    with _time_limit(config := validate(values)):
        notices, made = _check_own_code(config), _plan(config)
    made.warnings += [notice for notice in notices if notice not in made.warnings]
    return made.model_dump()


@contextmanager
def _time_limit(config: Config) -> Iterator[None]:
    """No supervisor watches a job, and the user is waiting for it."""
    seconds = PATIENCE_AT_START * config.launcher.stall_seconds

    def interrupt(*_: object) -> None:
        raise TimeoutError(
            f"building and trying it took over {seconds:g} s. If that is usual, raise "
            "launcher.stall_seconds"
        )

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _check_own_code(config: Config) -> list[str]:
    allow_imports_from(str(mirrored(Path.cwd())))
    for callback in config.callbacks:
        make_callback(callback)
    notices = try_out(config)
    _check_own_models(config)
    if any(key.endswith("algorithm.name") for key in code_in(config.plain())):
        few = {f"{x}_policy_n_envs_per_worker": min(config.n_envs, 2) for x in ("on", "off")}
        tiny = config.with_experiment(**TINY, **few).model_copy(update={"callbacks": []})
        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(Trainer(tiny, choose_machine(tiny), Path(scratch))) as trainer,
        ):
            trainer.iterate(lambda: None, time.monotonic)
    return notices


def _check_own_models(config: Config) -> None:
    configs = [config, *map(config.for_group, config.groups)]
    stages = (x for each in configs for x in (*each.model.stages, *each.critic_model.stages))
    if not any(isinstance(stage, CustomModelConfig) for stage in stages):
        return
    cpu, meta = torch.device("cpu"), torch.device("meta")
    in_process = config.with_experiment(parallel_collection=False)
    with closing(make_env(in_process, 1, 0, cpu, training=False)) as env:
        specs = env.groups
    try:
        with meta:  # the weights may be too many for this machine
            algorithms = make_algorithms(config, specs, meta, meta)
    except Exception:  # a model that looks at its values as it is built
        algorithms = make_algorithms(config, specs, cpu, cpu)
    learners = dict.fromkeys(algorithm for algorithm, _ in learned(config, algorithms).values())
    refuse_mixing((x for algorithm in learners for x in algorithm.networks), Randomness([]))


def _plan(config: Config) -> Plan:
    """Simulators that are built one by one can take seconds each, so two stand for them all."""
    cpu = torch.device("cpu")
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
            if config.most_envs_in_a_process > 1:
                build()
            each = max(held_now() - base, 0)
            threads = config.experiment.threads
            threads = auto_threads() if threads == "auto" else threads
            n_workers = max(
                count_workers(config, threads), workers_for_limit(config, config.n_envs)
            )
            n_workers = min(n_workers, config.n_envs)
            simulator = base - bare - each
            base += (config.n_envs - 1) * each + n_workers * (WORKER_BYTES + simulator)
        base += COMPILER_BYTES * bool(config.compiles_env or config.experiment.capture)
        base += TAPE_BYTES * bool(config.experiment.capture)
        forecaster = Forecaster(place(config), env.groups, views, base, env.gpu_bytes)
        forecaster.place_replay(config)
        made = forecaster.plan(config)
        made.warnings += env.notices.values()
        return made


def sizes_for(configs: list[dict[str, Any]]) -> dict[str, Any]:
    """What each will take, up to the first that couldn't start. Also the GPUs in CUDA's order."""
    sizes, fault = [], None
    try:
        for values in configs:
            with _time_limit(config := validate(values)):
                sizes.append(_size(config))
    except Exception as error:
        fault = one_line(error)
    gpus = [f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(gpus_present())]
    return {"sizes": sizes, "fault": fault, "gpus": gpus}


def keep_data(requests: list[dict[str, Any]]) -> list[list[str]]:
    """Set up each config's `values`, and add what its code opens to the copies in its `folders`."""
    notices = []
    for request in requests:
        config, stores = (
            validate(request["values"]),
            [CodeStore(Path(x)) for x in request["folders"]],
        )
        copy = stores[0].launched()
        assert copy is not None, "only a run with a copy is asked about"
        mirror = mirror_of(stores[0], copy)
        with importing_from(mirror), closing(CodeKeeper(mirror, stores)) as keeper:
            with suppress(Exception, SystemExit), _time_limit(config):  # its run will say why
                _check_own_code(config)
                _plan(config)
            notices.append(keeper.keep_opened())
    return notices


def _size(config: Config) -> dict[str, Any]:
    machine = choose_machine(config)
    _check_own_code(config)
    try:
        memory = _plan(config).memory.model_dump()
    except TimeoutError:
        raise
    except Exception:  # a model that can't be planned may still train, if it can be built
        memory = None
        with tempfile.TemporaryDirectory() as scratch:
            Trainer(config, machine, scratch=Path(scratch)).close()
    return {"machine": machine.model_dump(), "memory": memory}
