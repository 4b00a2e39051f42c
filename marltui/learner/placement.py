"""Where `auto` puts the work on a machine with a GPU: by timing, and again after a failure."""

import gc
import json
import math
import re
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import torch

from marltui.config.schema import Config, shaping
from marltui.errors import one_line
from marltui.learner.disk_cache import cached
from marltui.learner.machine import Placement, choose_machine, configure_torch, names_devices, place
from marltui.learner.trainer import Trainer
from marltui.runs.state.records import Machine

# A placement is timed on the last of a few short iterations, once its steps are captured.
ITERATIONS, LEAST_STEPS, LEAST_UPDATES, MOST_SECONDS = 4, 12, 5, 6.0
_ABOUT_THE_GPU = re.compile("cuda|cublas|cudnn|same device", re.IGNORECASE)


class _TooSlowError(Exception):
    pass


class Placer:
    """Settles one learner's devices, step by step as it starts."""

    machine: Machine

    def __init__(self, earlier: Machine | None, beat: Callable[[], None]) -> None:
        self._earlier, self._beat = earlier, beat
        self._config: Config | None = None
        self._is_open = False
        self.notices: list[str] = []

    def choose(self, config: Config, has_left_its_kernel: bool) -> None:
        self.machine, self._config = choose_machine(config, self._earlier), config
        self._is_open = not (self.machine.is_settled or has_left_its_kernel)
        if has_left_its_kernel and self.machine.sampling_device != "cpu":
            plain = place(config.with_experiment(compile_env=False)).sampling
            own = Placement.of(self.machine)._replace(sampling=plain)
            self.machine = choose_machine(config, self._earlier, own)
        configure_torch(self.machine)

    def time_the_choices(self) -> None:
        """The timings are cached, so that like runs choose alike, and at once."""
        config, usual = self._config, self.machine
        if config is None or not self._is_open or len(candidates := _candidates(config)) < 2:
            return
        machines = [choose_machine(config, self._earlier, each) for each in candidates]

        def measure() -> bytes:
            return json.dumps([_rate(_shortened(config), x, self._beat) for x in machines]).encode()

        gpu = usual.gpu_uuid and torch.cuda.get_device_name(next(iter(usual.gpu_uuids)))
        key = repr([shaping(config), candidates, gpu, usual.threads, torch.__version__])
        rates: list[float] = json.loads(cached("timings", key, measure))
        # Where none gets through in the time, the networks or the envs are large.
        self._settle(machines[rates.index(max(rates))] if any(rates) else usual)
        configure_torch(self.machine)
        each = (
            f"{_words(machine)}, {f'{rate:,.0f}' if rate else 'too slow or failed'}"
            for machine, rate in zip(machines, rates, strict=True)
        )
        timed = f"Frames a second in a short timing: {'; '.join(each)}."
        self.notices.append(f"Chose {_words(self.machine)}. {timed}")

    def place_replay(self, trainer: Trainer) -> None:
        if self._is_open:
            trainer.keep_replay_beside_networks()
            self.machine = trainer.machine

    def falls_back(self, error: Exception) -> bool:
        """To less on the GPU, if the error is the GPU's and `auto` had put work there."""
        causes = (x for x in (error, error.__cause__) if isinstance(x, RuntimeError | ImportError))
        if (config := self._config) is None or not any(
            _ABOUT_THE_GPU.search(str(x)) for x in causes
        ):
            return False
        now = Placement.of(self.machine)
        is_auto = (getattr(config.experiment, f"{role}_device") == "auto" for role in now._fields)
        on_host = Placement(*("cpu" if own else x for x, own in zip(now, is_auto, strict=True)))
        ladder = [on_host._replace(train=now.train), *[on_host] * (not names_devices(config))]
        if (lower := next((each for each in ladder if each != now), None)) is None:
            return False
        self._settle(choose_machine(config, self._earlier, lower))
        goes_on = f"The run goes on with {_words(self.machine)}."
        self.notices.append(f"The GPU failed. {one_line(error).rstrip('.')}. {goes_on}")
        return True

    def _settle(self, machine: Machine) -> None:
        self.machine = machine.model_copy(update={"is_settled": True})


def _candidates(config: Config) -> list[Placement]:
    usual, experiment = place(config), config.experiment
    if names_devices(config):
        return [usual]
    sampling = "cpu" if experiment.sampling_device == "auto" else usual.sampling
    train = "cpu" if experiment.train_device == "auto" else usual.train
    can_move = experiment.sampling_device == "auto" and config.task.family.vectorised
    beside = usual.train if can_move else usual.sampling
    pairs = [(usual.train, beside), (usual.train, sampling), (train, sampling)]
    return [Placement(*pair, usual.buffer) for pair in dict.fromkeys(pairs)]


def _shortened(config: Config) -> Config:
    """With fewer steps and updates in the same proportion, and none of the user's side effects."""
    experiment, steps = config.experiment, config.steps_per_iteration
    if config.policy_kind == "on_policy":
        least = experiment.on_policy_minibatch_size / config.frames_per_iteration
    else:
        least = LEAST_UPDATES / experiment.off_policy_n_optimizer_steps
    share = min(max(least, LEAST_STEPS / steps), 1)
    frames = math.ceil(share * steps) * config.n_envs
    short = config.with_experiment(
        **{f"{config.policy_kind}_collected_frames_per_batch": frames},
        off_policy_n_optimizer_steps=math.ceil(share * experiment.off_policy_n_optimizer_steps),
        off_policy_init_random_frames=0,
        off_policy_memory_size=ITERATIONS * frames,
        parallel_collection=False,
        evaluation=False,
    )
    groups = {name: x.model_copy(update={"plays": None}) for name, x in config.groups.items()}
    return short.model_copy(update={"callbacks": [], "groups": groups})


def _rate(config: Config, machine: Machine, beat: Callable[[], None]) -> float:
    """Frames a second, or 0."""

    def safe_point() -> None:
        beat()
        if time.monotonic() > deadline:
            raise _TooSlowError

    if config.experiment.buffer_device == "auto":
        machine = machine.model_copy(update={"buffer_device": machine.train_device})
    began = time.monotonic()
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(Trainer(config, machine, Path(scratch), is_timed=True)) as trainer,
        ):
            # A kernel is compiled only once, but a slow simulator would be built for each timing.
            deadline = (time.monotonic() if config.compiles_env else began) + MOST_SECONDS
            *_, row = (trainer.iterate(safe_point, time.monotonic) for _ in range(ITERATIONS))
    except Exception:  # if the fault isn't the placement's, the run will meet it and report it
        traceback.print_exc()
        return 0
    finally:
        gc.collect()
    spent = (x for key, x in row.items() if key.startswith(("time/collect", "time/train/")))
    return config.frames_per_iteration / sum(spent)


def _words(machine: Machine) -> str:
    return f"envs on {machine.sampling_device} and training on {machine.train_device}"
