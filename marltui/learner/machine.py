"""The choices that depend on the machine, and readings of the memory that the learner holds."""

import os
import resource
import sys
from typing import NamedTuple

import torch

from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.hardware.cores import auto_threads
from marltui.hardware.host import resident_memory
from marltui.learner.acceleration.install import best_kernels, keep_freed_memory
from marltui.learner.acceleration.precision import allow_tf32, best_precision
from marltui.runs.records import Machine

# With fewer envs than this, a vectorised simulator's tiny kernels are quicker on a CPU.
LEAST_ENVS_FOR_A_GPU = 600


class Placement(NamedTuple):
    train: str
    sampling: str
    buffer: str


def place(config: Config) -> Placement:
    """Each device by its full name, whether or not this machine has it."""

    def named(setting: str, auto: str) -> str:
        return {"auto": auto, "cuda": "cuda:0"}.get(setting, setting)

    experiment = config.experiment
    train = named(experiment.train_device, auto="cuda:0" if gpus_present() else "cpu")
    worth_a_gpu = config.n_envs >= LEAST_ENVS_FOR_A_GPU or experiment.collect_with_grad
    beside_networks = config.task.family.vectorised and worth_a_gpu
    sampling = named(experiment.sampling_device, auto=train if beside_networks else "cpu")
    # Replay can be far larger than a GPU, so it stays on the host.
    return Placement(train, sampling, named(experiment.buffer_device, auto="cpu"))


def choose_machine(config: Config, earlier: Machine | None = None) -> Machine:
    """A resumed run keeps its threads, kernels and fp32, since they decide how its sums round."""
    experiment, placement = config.experiment, place(config)
    for role, device in placement._asdict().items():
        _require(f"{role}_device", device)
    if experiment.threads != "auto":
        threads = experiment.threads
    elif earlier is not None:
        threads = earlier.threads
    else:
        threads = auto_threads()
    kernels = experiment.kernels
    if kernels == "auto":
        kernels = earlier.kernels if earlier else best_kernels()
    gpu = next((device for device in placement if device.startswith("cuda")), None)
    return Machine(
        train_device=placement.train,
        sampling_device=placement.sampling,
        buffer_device=placement.buffer,
        precision=_choose_precision(config, placement.train, earlier),
        threads=threads,
        kernels=kernels,
        gpu_uuid=None if gpu is None else f"GPU-{torch.cuda.get_device_properties(gpu).uuid}",
    )


def _choose_precision(config: Config, device: str, earlier: Machine | None) -> str:
    if config.experiment.precision != "auto":
        return config.experiment.precision
    stays = earlier and earlier.train_device == device and earlier.precision == "fp32"
    return "fp32" if stays else best_precision(device)


def configure_torch(machine: Machine) -> None:
    torch.set_num_threads(machine.threads)
    keep_freed_memory()
    allow_tf32(machine.precision != "fp32")
    if gpus := gpus_of(machine):
        torch.cuda.set_device(gpus[0])  # or a stray call would take memory on cuda:0


def gpus_of(machine: Machine) -> list[torch.device]:
    names = dict.fromkeys((machine.train_device, machine.sampling_device, machine.buffer_device))
    return [torch.device(name) for name in names if name.startswith("cuda")]


def memory_metrics(machine: Machine, replay_bytes: int) -> dict[str, float]:
    metrics = {"memory/rss": float(resident_memory(os.getpid()) or 0)}
    metrics["memory/rss_peak"] = peak_resident_memory()
    if replay_bytes:
        on_gpu = machine.buffer_device.startswith("cuda")
        metrics["memory/gpu_replay" if on_gpu else "memory/replay"] = replay_bytes
    if gpus := gpus_of(machine):
        metrics["memory/gpu_allocated"] = sum(map(torch.cuda.memory_allocated, gpus))
        metrics["memory/gpu_reserved"] = sum(map(torch.cuda.memory_reserved, gpus))
        metrics["memory/gpu_peak"] = sum(map(torch.cuda.max_memory_allocated, gpus))
    return metrics


def peak_resident_memory() -> int:
    # Linux counts it in KiB, and macOS in bytes.
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def gpus_present() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _require(key: str, device: str) -> None:
    if device.startswith("cuda") and torch.device(device).index >= gpus_present():
        known = " or ".join(["auto", "cpu", *(f"cuda:{index}" for index in range(gpus_present()))])
        raise UsageError(f"experiment.{key}={device}: there is no such GPU here. Use {known}.")
