"""The limits that a container or a Slurm job puts on this process, from cgroup v2 or v1."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def memory_limit() -> int | None:
    texts = (*_read("", "memory.max"), *_read("memory", "memory.limit_in_bytes"))
    return min((int(text) for text in texts if text.isdigit()), default=None)


def core_limit() -> int | None:
    quotas = [text.split() for text in _read("", "cpu.max")]
    v1 = (_read("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    quotas += map(list, zip(*v1, strict=False))
    shares = [int(quota) / int(period) for quota, period in quotas if quota.isdigit()]
    return math.ceil(min(shares)) if shares else None


def oom_kills() -> int | None:
    """How many processes the kernel has killed for memory here, or else on the whole host."""
    texts = [*_read("", "memory.events"), *_read("memory", "memory.oom_control")]
    with suppress(OSError):
        texts.append(Path("/proc/vmstat").read_text())
    lines = (line.split() for text in texts for line in text.splitlines())
    return next((int(words[1]) for words in lines if words[0] == "oom_kill"), None)


def _read(controller: str, name: str) -> Iterator[str]:
    """The file of this process's group, then of each above it. In v2, `controller` is empty."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError):
                        yield (ROOT / controller / folder / name).read_text().strip()
