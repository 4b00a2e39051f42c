"""Whether a claim fits on this machine now, beside the runs and evaluations that are going."""

import socket
from collections.abc import Sequence

from marltui import formatting
from marltui.errors import MarltuiError
from marltui.hardware.cgroup import memory_limit
from marltui.hardware.cores import allowed_cores
from marltui.hardware.gpus import GpuMemory, read_gpus
from marltui.hardware.host import family_memory, read_host
from marltui.launchers.local.claims import further_claims, gpu_memory_for
from marltui.runs.control.queue import Occupant
from marltui.runs.control.status import Status
from marltui.runs.state.records import Claim, State

# A device is never quite empty, so a run that wants more of it than this waits only for this.
NEARLY_ALL = 0.85


class NoRoomError(MarltuiError):
    """Its message says what the claim waits for."""


def occupant_of(status: Status, claim: Claim | None) -> Occupant:
    """A run from a queue keeps its claim while paused, so that it can always be resumed."""
    machine, memory = status.machine, status.memory if status.pid else None
    claim = claim or Claim(
        cores=0 if status.state is State.PAUSED else machine.threads if machine else 1,
        host_memory=memory.host_peak if memory else 0,
        gpu_memory=gpu_memory_for(memory) if memory and memory.gpu else 0,
        gpu_uuid=machine.gpu_uuid if machine and status.pid else None,
        further=further_claims(memory, machine),
    )
    has_trained = status.state is not State.STARTING and status.iteration > status.saved_iteration
    return Occupant(
        claim=claim, sweep=status.sweep, host=status.host, pid=status.pid, has_trained=has_trained
    )


class Capacity:
    """What is free now, less what the runs have claimed and have yet to take."""

    def __init__(self, sweep: str, occupants: Sequence[Occupant]) -> None:
        self._siblings = sum(each.sweep == sweep for each in occupants)
        self._occupants = [each for each in occupants if each.host == socket.gethostname()]

    def grant(self, claim: Claim, gpus: Sequence[str]) -> Claim:
        """The claim with its GPU chosen, from `gpus`, which are UUIDs in CUDA's order."""
        if (most := claim.max_parallel) is not None and self._siblings >= most:
            raise NoRoomError(f"waits for another run to end (launcher.max_parallel={most})")
        if self._siblings or not claim.squeezes_in:
            self._require_cores(claim.cores)
        self._require_host_memory(claim.host_memory)
        further = tuple(self._with_gpu(each, gpus) for each in claim.further)
        return self._with_gpu(claim, gpus).model_copy(update={"further": further})

    def _with_gpu(self, claim: Claim, gpus: Sequence[str]) -> Claim:
        allowed = gpus if claim.gpu_index is None else gpus[claim.gpu_index :][:1]
        if not (claim.gpu_memory and allowed):  # the learner says so if its GPU isn't here
            return claim
        return claim.model_copy(update={"gpu_uuid": self._choose_gpu(claim.gpu_memory, allowed)})

    def _require_cores(self, wanted: int) -> None:
        total = allowed_cores()
        free = max(total - sum(each.claim.cores for each in self._occupants), 0)
        if min(wanted, total) > free:
            cores = formatting.counted(min(wanted, total), "core")
            raise NoRoomError(f"waits for {cores}, with {free} of {total} free")

    def _require_host_memory(self, wanted: int) -> None:
        host = read_host()
        total = min(host.total, memory_limit() or host.total)
        held = [family_memory(x.pid) if x.pid else 0 for x in self._occupants]
        free = min(host.total - host.used, total - sum(held))
        for occupant, taken in zip(self._occupants, held, strict=True):
            free -= max(occupant.claim.host_memory - taken, 0)
        if (needed := min(wanted, NEARLY_ALL * total)) > free:
            raise NoRoomError(_shortage(needed, "host memory", free))

    def _choose_gpu(self, wanted: int, allowed: Sequence[str]) -> str:
        """Among the GPUs with room, choose the one with the fewest runs, and then the emptiest."""
        readings = {gpu.uuid: gpu for gpu in read_gpus()}
        fitting, short = [], []
        for uuid in allowed:
            occupants = [
                (each, claim)
                for each in self._occupants
                for claim in (each.claim, *each.claim.further)
                if claim.gpu_uuid == uuid
            ]
            gpu = readings.get(uuid)
            if gpu is not None and gpu.exclusive and (occupants or gpu.processes):
                continue
            if gpu is None or gpu.total is None or gpu.used is None:  # as under MIG
                fitting += [] if occupants else [(0, 0, uuid)]
                continue
            free = gpu.total - gpu.used - sum(_yet_to_take(*each, gpu) for each in occupants)
            if (needed := min(wanted, NEARLY_ALL * gpu.total)) <= free:
                fitting.append((len(occupants), -free, uuid))
            short.append((free, needed))
        if fitting:
            return min(fitting, key=lambda each: each[:2])[2]
        if not short:
            raise NoRoomError(
                "waits for a GPU of its own, since their free memory can't be read or shared"
            )
        free, needed = max(short)
        raise NoRoomError(_shortage(needed, "one GPU", free))


def _yet_to_take(occupant: Occupant, claim: Claim, gpu: GpuMemory) -> int:
    if (held := gpu.processes.get(occupant.pid or 0)) is not None:
        return max(claim.gpu_memory - held, 0)
    return 0 if occupant.pid and occupant.has_trained else claim.gpu_memory  # as in a container


def _shortage(needed: float, where: str, free: int) -> str:
    return (
        f"waits for {formatting.memory(needed)} of {where}, with "
        f"{formatting.memory(max(free, 0))} free"
    )
