"""How many cores a learner may take."""

import os

import psutil

from marltui.hardware.cgroup import core_limit
from marltui.hardware.host import usable_cores

# Small networks gain nothing from more, and a shared node has other users.
MOST_AUTO_THREADS = 8


def auto_threads() -> int:
    """Half of a fair share, since torch's threads spin, and crawl if they lose their core."""
    return min(max(allowed_cores() // (1 + other_learners()) // 2, 1), MOST_AUTO_THREADS)


def allowed_cores() -> int:
    return min(usable_cores(), core_limit() or usable_cores())


def other_learners() -> int:
    """Anyone's, on the cores that this process may use."""

    def competes(process: psutil.Process) -> bool:
        command, cores = process.info["cmdline"] or [], process.info.get("cpu_affinity")
        apart = cores and os.sched_getaffinity(0).isdisjoint(cores)
        return "marltui.learner" in command and not apart

    wanted = ["cmdline", *(["cpu_affinity"] if hasattr(os, "sched_getaffinity") else [])]
    return sum(competes(each) for each in psutil.process_iter(wanted) if each.pid != os.getpid())
