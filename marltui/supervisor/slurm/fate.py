"""Why a job was signalled. The signals don't say, and `scontrol requeue` would undo an scancel."""

import os
import re
from enum import Enum, auto

from marltui.errors import MarltuiError
from marltui.runs.scheduler import slurm


class Fate(Enum):
    WARNED = auto()
    """Of its time limit, or of a preemption. It still runs."""
    ENDED_BY_SLURM = auto()
    REQUEUED = auto()
    CANCELLED = auto()


def fate_of(job: str) -> Fate:
    """From inside the job."""
    try:
        facts = dict(re.findall(r"(\w+)=(\S*)", slurm("scontrol", "show", "job", job)))
    except MarltuiError:
        return Fate.REQUEUED  # if it wasn't, viewers learn that from squeue
    if int(facts.get("Restarts", 0)) > int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        return Fate.REQUEUED
    if facts.get("JobState") == "RUNNING":
        return Fate.WARNED
    if facts.get("Reason") == "TimeLimit" or facts.get("PreemptTime", "None") != "None":
        return Fate.ENDED_BY_SLURM
    return Fate.CANCELLED
