"""The choices that depend on the machine, and readings of the memory that the learner holds."""

import os

import torch

from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.hardware.host import resident_memory, usable_cores
from marltui.runs.records import Machine

# Small networks gain nothing from more, and a shared node has other users.
MOST_AUTO_THREADS = 8


def choose_machine(config: Config, earlier: Machine | None = None) -> Machine:
    """A resumed run keeps its thread count, since that decides the order of a sum's terms."""
    experiment = config.experiment
    train = _device("train_device", experiment.train_device, auto="cuda:0" if _gpus() else "cpu")
    # Only VMAS steps on a GPU. Replay can be far larger than one, so it stays on the host.
    simulated_on = str(train) if config.task.family == "vmas" else "cpu"
    sampling = _device("sampling_device", experiment.sampling_device, auto=simulated_on)
    buffer = experiment.buffer_device
    buffer = buffer if buffer == "disk" else str(_device("buffer_device", buffer, auto="cpu"))
    if experiment.threads != "auto":
        threads = experiment.threads
    elif earlier is not None:
        threads = earlier.threads
    else:
        # Half, since torch's threads spin, and crawl as soon as anything else wants a core.
        threads = min(max(usable_cores() // 2, 1), MOST_AUTO_THREADS)
    gpu = next((device for device in (train, sampling) if device.type == "cuda"), None)
    return Machine(
        train_device=str(train),
        sampling_device=str(sampling),
        buffer_device=buffer,
        precision="fp32",
        threads=threads,
        gpu_uuid=None if gpu is None else f"GPU-{torch.cuda.get_device_properties(gpu).uuid}",
    )


def configure_torch(machine: Machine) -> None:
    torch.set_num_threads(machine.threads)
    # Those checks would wait for the GPU at every step. Weights are checked once an iteration.
    torch.distributions.Distribution.set_default_validate_args(False)
    if gpus := gpus_of(machine):
        torch.cuda.set_device(gpus[0])  # or a stray call would take memory on cuda:0


def gpus_of(machine: Machine) -> list[torch.device]:
    names = dict.fromkeys((machine.train_device, machine.sampling_device, machine.buffer_device))
    return [torch.device(name) for name in names if name.startswith("cuda")]


def memory_metrics(machine: Machine) -> dict[str, float]:
    metrics = {"memory/rss": float(resident_memory(os.getpid()) or 0)}
    if gpus := gpus_of(machine):
        metrics["memory/gpu_allocated"] = sum(map(torch.cuda.memory_allocated, gpus))
        metrics["memory/gpu_reserved"] = sum(map(torch.cuda.memory_reserved, gpus))
        metrics["memory/gpu_peak"] = sum(map(torch.cuda.max_memory_allocated, gpus))
    return metrics


def _gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _device(key: str, setting: str, auto: str) -> torch.device:
    device = torch.device({"auto": auto, "cuda": "cuda:0"}.get(setting, setting))
    if device.type == "cuda" and device.index >= _gpus():
        known = ", ".join(["auto", "cpu", *(f"cuda:{index}" for index in range(_gpus()))])
        raise UsageError(f"experiment.{key}={setting}: there is no such GPU here. Use {known}.")
    return device
