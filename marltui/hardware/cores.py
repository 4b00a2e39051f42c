"""How many cores a learner may take."""

import os

import psutil

from marltui.hardware.cgroup import core_limit

# Small networks gain nothing from more, and a shared node has other users.
MOST_AUTO_THREADS = 8
_HAS_AFFINITY = hasattr(os, "sched_getaffinity")  # not on macOS


def auto_threads() -> int:
    """Half of a fair share, since torch's threads spin, and crawl if they lose their core."""
    return min(max(allowed_cores() // (1 + other_learners()) // 2, 1), MOST_AUTO_THREADS)


def allowed_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if _HAS_AFFINITY else os.cpu_count() or 1
    return min(cores, core_limit() or cores)


def other_learners() -> int:
    """The number of other learners, of any user, on the cores that this process may use."""

    def competes(process: psutil.Process) -> bool:
        command, cores = process.info["cmdline"] or [], process.info.get("cpu_affinity")
        apart = cores and os.sched_getaffinity(0).isdisjoint(cores)
        return "marltui.learner" in command and not apart

    wanted = ["cmdline", "cpu_affinity"] if _HAS_AFFINITY else ["cmdline"]
    return sum(competes(each) for each in psutil.process_iter(wanted) if each.pid != os.getpid())
