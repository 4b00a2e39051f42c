"""What to set aside for a run, from its config and a forecast of its memory."""

from collections.abc import Sequence

from marltui.config.composing.sweep import Variant, refusal
from marltui.config.schema import Config, shaping
from marltui.hardware.cores import allowed_cores
from marltui.processes import run_job
from marltui.runs.state.forecast import Forecast
from marltui.runs.state.records import Claim, Machine, Progress
from marltui.runs.storage.files import Record

# A forecast counts tensors. CUDA's context comes on top, and so does what the allocator caches.
CUDA_CONTEXT, CACHE_FACTOR = 2**30, 1.2
UNPLANNED_HOST_MEMORY = 2 * 2**30
WHOLE_GPU = 2**50


def claim_of(config: Config, machine: Machine, memory: Forecast | None) -> Claim:
    return _claim(config, machine.threads, machine.gpu_uuid is not None, memory)


def claim_on_resume(config: Config, progress: Progress, earlier: Claim | None) -> Claim:
    """Nothing is planned anew, so the forecast is the run's last."""
    if (machine := progress.machine) is not None:
        return claim_of(config, machine, progress.memory)
    earlier = earlier or Claim(cores=1, host_memory=0)
    return _claim(config, earlier.cores, earlier.gpu_memory > 0, progress.memory)


def gpu_memory_for(memory: Forecast | None) -> int:
    if memory is None or not memory.gpu:
        return WHOLE_GPU
    return _with_overheads(memory.gpu_peak)


def further_claims(memory: Forecast | None, machine: Machine | None = None) -> tuple[Claim, ...]:
    """A claim for each further GPU. For a run that has them already, `machine` says which."""
    return tuple(
        Claim(
            cores=0,
            host_memory=0,
            gpu_memory=_with_overheads(side.peak),
            gpu_index=_index_of(name),
            gpu_uuid=machine.gpu_uuids.get(name) if machine else None,
        )
        for name, side in (memory.further_gpus.items() if memory else ())
    )


def _with_overheads(peak: int) -> int:
    return CUDA_CONTEXT + round(CACHE_FACTOR * peak)


def _index_of(device: str) -> int:
    return int(device.partition(":")[2])


def _claim(config: Config, auto_threads: int, auto_is_gpu: bool, memory: Forecast | None) -> Claim:
    experiment = config.experiment
    devices = (experiment.train_device, experiment.sampling_device, experiment.buffer_device)
    own = [group.train_device or "" for group in config.groups.values()]
    named = [device for device in (*devices, *own) if device.startswith("cuda")]
    if memory and memory.further_gpus:  # so it can't be given whichever is free
        named = [str(memory.gpu_name)]
    on_gpu = named or (auto_is_gpu and experiment.train_device == "auto")
    threads = auto_threads if experiment.threads == "auto" else experiment.threads
    # Under `auto`, env workers take turns with the threads and are no more than those.
    has_workers = experiment.parallel_collection is True and not config.task.family.vectorised
    return Claim(
        cores=max(threads, min(allowed_cores(), config.n_envs) * has_workers),
        host_memory=memory.host_peak if memory else UNPLANNED_HOST_MEMORY,
        gpu_memory=gpu_memory_for(memory) if on_gpu else 0,
        gpu_index=next((_index_of(x) for x in named if ":" in x), None),
        max_parallel=config.launcher.max_parallel,
        further=further_claims(memory),
    )


class Size(Record):
    machine: Machine
    memory: Forecast | None


def sizes_of(variants: Sequence[Variant]) -> list[Size]:
    """One process plans all the variants, and only one of any that build the same."""
    builds = [shaping(variant.config) for variant in variants]
    distinct: dict[str, Variant] = {}
    for build, variant in zip(builds, variants, strict=True):
        distinct.setdefault(build, variant)
    found = run_job("plan:sizes_for", configs=[each.config.plain() for each in distinct.values()])
    if found["fault"]:
        raise refusal(list(distinct.values())[len(found["sizes"])].swept, found["fault"])
    sizes = dict(zip(distinct, map(Size.model_validate, found["sizes"]), strict=True))
    return [sizes[build] for build in builds]
