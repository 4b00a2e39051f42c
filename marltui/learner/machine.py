"""The choices that depend on the machine, and readings of the memory that the learner holds."""

import os
import re
import resource
import sys
from typing import NamedTuple

import torch

from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.hardware.cores import auto_threads
from marltui.hardware.host import resident_memory
from marltui.learner.acceleration.install import best_kernels
from marltui.learner.acceleration.precision import allow_tf32, best_precision
from marltui.learner.torch_private import torch_is_known
from marltui.runs.state.records import Machine

# With fewer envs than this, a vectorised simulator's tiny kernels are quicker on a CPU.
LEAST_ENVS_FOR_A_GPU = 600


class Placement(NamedTuple):
    train: str
    sampling: str
    buffer: str

    @classmethod
    def of(cls, machine: Machine) -> "Placement":
        return cls(machine.train_device, machine.sampling_device, machine.buffer_device)


def place(config: Config) -> Placement:
    """Each device by its full name, whether or not this machine has it.

    This is the most that `auto` puts on a GPU, but for replay. `placement.py` may choose less.
    """

    def named(setting: str, auto: str) -> str:
        return {"auto": auto, "cuda": "cuda:0"}.get(setting, setting)

    experiment = config.experiment
    train = named(experiment.train_device, auto=next(iter(_usable_gpus()), "cpu"))
    worth_a_gpu = config.n_envs >= LEAST_ENVS_FOR_A_GPU or experiment.collect_with_grad
    beside_networks = config.task.family.vectorised and (worth_a_gpu or config.compiles_env)
    sampling = named(experiment.sampling_device, auto=train if beside_networks else "cpu")
    return Placement(train, sampling, named(experiment.buffer_device, auto="cpu"))


def group_devices(config: Config) -> dict[str, str]:
    """For the groups that don't train where the run does."""
    own = {name: place(config.for_group(name)).train for name in config.groups}
    return {name: device for name, device in own.items() if device != place(config).train}


def choose_machine(
    config: Config, earlier: Machine | None = None, placement: Placement | None = None
) -> Machine:
    """A resumed run keeps its threads, kernels and fp32, since they decide how its sums round."""
    experiment, kept = config.experiment, _kept(config, earlier)
    placement = placement or kept or place(config)
    for role, device in placement._asdict().items():
        _require(f"experiment.{role}_device", device)
    for name, device in (elsewhere := group_devices(config)).items():
        _require(f"groups.{name}.train_device", device)
    if experiment.threads != "auto":
        threads = experiment.threads
    elif earlier is not None:
        threads = earlier.threads
    else:
        threads = auto_threads()
    kernels = experiment.kernels
    if kernels == "auto":
        kernels = earlier.kernels if earlier else best_kernels()
        kernels = kernels if torch_is_known() else "plain"
    gpus = dict.fromkeys(x for x in (*placement, *elsewhere.values()) if x.startswith("cuda"))
    uuids = [f"GPU-{torch.cuda.get_device_properties(gpu).uuid}" for gpu in gpus]
    return Machine(
        train_device=placement.train,
        sampling_device=placement.sampling,
        buffer_device=placement.buffer,
        precision=_choose_precision(config, placement.train, earlier),
        threads=threads,
        kernels=kernels,
        is_settled=kept is not None,
        gpu_uuid=next(iter(uuids), None),
        group_devices=elsewhere,
        gpu_uuids=dict(zip(gpus, uuids, strict=True)),
    )


def names_devices(config: Config) -> bool:
    return any(group.train_device for group in config.groups.values())


def _kept(config: Config, earlier: Machine | None) -> Placement | None:
    """What was settled, for the roles that are still `auto`, if those devices are here."""
    if earlier is None or not earlier.is_settled or names_devices(config):
        return None
    roles = Placement.of(earlier)._asdict().items()
    own = {role: x for role, x in roles if getattr(config.experiment, f"{role}_device") == "auto"}
    usable = _usable_gpus()
    return place(config)._replace(**own) if usable and {*own.values()} <= {"cpu", *usable} else None


def _choose_precision(config: Config, device: str, earlier: Machine | None) -> str:
    if config.experiment.precision != "auto":
        return config.experiment.precision
    stays = earlier and earlier.train_device == device and earlier.precision == "fp32"
    return "fp32" if stays else best_precision(device)


def configure_torch(machine: Machine) -> None:
    torch.set_num_threads(machine.threads)
    allow_tf32(machine.precision != "fp32")
    if gpus := gpus_of(machine):
        torch.cuda.set_device(gpus[0])  # or a stray call would take memory on cuda:0


def gpus_of(machine: Machine) -> list[torch.device]:
    return [device for device in devices_of(machine) if device.type == "cuda"]


def devices_of(machine: Machine) -> list[torch.device]:
    placed = machine.train_device, machine.sampling_device, machine.buffer_device
    names = dict.fromkeys([*placed, *machine.group_devices.values()])
    return [torch.device(name) for name in names if name != "disk"]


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


def machine_notices(config: Config) -> list[str]:
    notices = []
    if config.experiment.train_device == "auto" and gpus_present() and not _usable_gpus():
        notices.append(f"{_unusable('cuda:0')} The run trains on the CPU.")
    if config.experiment.kernels == "auto" and not torch_is_known():
        notices.append(
            f"marltui's fast paths haven't been tested on torch {torch.__version__}, so they are "
            "off. To try them: experiment.kernels=blas"
        )
    return notices


def _usable_gpus() -> list[str]:
    """A kernel runs on later minor versions of its architecture, and PTX on any later one."""
    built = [
        re.fullmatch(r"(sm|compute)_(\d+)(\d)\w?", arch) for arch in torch.cuda.get_arch_list()
    ]
    targets = [(x[1], (int(x[2]), int(x[3]))) for x in built if x]

    def runs_on(own: tuple[int, int]) -> bool:
        return any(x <= own and (kind == "compute" or x[0] == own[0]) for kind, x in targets)

    indices = range(gpus_present())
    # ROCm names its architectures otherwise.
    return [
        f"cuda:{n}" for n in indices if not targets or runs_on(torch.cuda.get_device_capability(n))
    ]


def _unusable(device: str) -> str:
    name, (major, minor) = (
        torch.cuda.get_device_name(device),
        torch.cuda.get_device_capability(device),
    )
    return (
        f"This build of torch has no kernels for the {name} (sm_{major}{minor}). Install one for "
        "an older CUDA to use it."
    )


def _require(key: str, device: str) -> None:
    if device.startswith("cuda") and torch.device(device).index >= gpus_present():
        known = " or ".join(["auto", "cpu", *(f"cuda:{index}" for index in range(gpus_present()))])
        raise UsageError(f"{key}={device}: there is no such GPU here. Use {known}.")
    if device.startswith("cuda") and device not in _usable_gpus():
        raise UsageError(f"{key}={device}: {_unusable(device)}")
