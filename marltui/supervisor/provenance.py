"""Recording a run's packages, code and hardware, and saying what has changed since."""

import os
import platform
import re
import socket
import subprocess
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from marltui import __version__, formatting
from marltui.config.code import code_in, file_of
from marltui.hardware.gpus import read_gpus
from marltui.runs.checkpoints import checksum
from marltui.runs.files import write_record
from marltui.runs.provenance import Setting
from marltui.runs.run import Run

_PACKAGES = (
    "torch", "torchrl", "tensordict", "numpy", "vmas", "gymnasium", "pettingzoo", "mpe2", "dmlab2d",
    "magent2", "lbforaging", "rware", "torch_geometric",
)  # fmt: skip


def record_provenance(run: Run) -> str | None:
    """Returns a sentence on what differs from the last start, if anything does."""
    known, now = run.provenance(), _look_around(run)
    changes = now.changes_since(known.settings[-1]) if known.settings else []
    if changes or not known.settings:
        known.settings.append(now)
        write_record(run.provenance_path, known)
    return f"Changed since the run last trained: {'; '.join(changes)}." if changes else None


def _look_around(run: Run) -> Setting:
    packages = {"python": platform.python_version(), "marltui": __version__}
    if run.manifest().command:  # which has an environment of its own
        del packages["python"]
    for name in _PACKAGES if "python" in packages else ():
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    hardware = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": f"{_processor()}, {os.cpu_count()} cores",
        "memory": formatting.memory(psutil.virtual_memory().total),
    }
    if gpus := sorted(gpu.name for gpu in read_gpus()):
        hardware["GPUs"] = ", ".join(gpus)
    files = map(file_of, code_in(run.config()).values())
    return Setting(
        time=time.time(),
        host=socket.gethostname(),
        packages=packages,
        git=_commit(run.manifest().working_directory),
        code={str(file): checksum(file)[:16] for file in files if file and file.is_file()},
        hardware=hardware,
    )


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or "unknown"


def _commit(folder: str) -> str | None:
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            [*command, "--abbrev=12"], cwd=folder, stderr=subprocess.DEVNULL, text=True, timeout=10
        ).strip()
    return None
