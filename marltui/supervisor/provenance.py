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
from marltui.runs.code.imports import files_of_command
from marltui.runs.run import Run
from marltui.runs.state.provenance import Setting, fingerprints
from marltui.runs.storage.files import write_record
from marltui.runs.trust import is_trusted

_PACKAGES = (
    "torch", "torchrl", "tensordict", "numpy", "vmas", "gymnasium", "pettingzoo", "mpe2", "dmlab2d",
    "magent2", "lbforaging", "rware", "torch_geometric", "jax", "jaxmarl",
)  # fmt: skip


def record_provenance(run: Run) -> str | None:
    """Returns a sentence on what differs from the last start, if anything does."""
    known, now = run.provenance(), _look_around(run)
    changes = now.changes_since(known.settings[-1]) if known.settings else []
    if run.manifest().command and known.settings and (earlier := known.settings[-1].code):
        changes += [name for name in now.code if now.code[name] != earlier.get(name)]
    if changes or not known.settings or now.installed != known.settings[-1].installed:
        known.settings.append(now)
        write_record(run.provenance_path, known)
    return f"Changed since the run last trained: {'; '.join(changes)}." if changes else None


def surroundings(with_packages: bool = True) -> Setting:
    """The part of the provenance that is the same for any run that starts here."""
    packages = {"python": platform.python_version()} if with_packages else {}
    packages["marltui"] = __version__
    for name in _PACKAGES if with_packages else ():
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    hardware = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": f"{_processor()}, {os.cpu_count()} cores",
        "memory": formatting.memory(psutil.virtual_memory().total),
    }
    if gpus := sorted(gpu.name for gpu in read_gpus()):
        hardware["GPUs"] = ", ".join(gpus)
    return Setting(
        time=time.time(),
        host=socket.gethostname(),
        packages=packages,
        installed=_installed() if with_packages else {},
        git=None,
        code={},
        hardware=hardware,
    )


def _look_around(run: Run) -> Setting:
    manifest = run.manifest()
    named = filter(None, map(file_of, code_in(run.config()).values()))
    files = {str(file): file for file in named if file.is_file()}
    files |= files_of_command(manifest.command or [], Path(manifest.working_directory))
    # A repository's own settings can make git run a program, and a pack may name any folder.
    git = _commit(manifest.working_directory) if is_trusted(run) or not manifest.pack else None
    # A command has an environment of its own.
    here = surroundings(with_packages=not manifest.command)
    return here.model_copy(update={"git": git, "code": fingerprints(files)})


def _installed() -> dict[str, str]:
    """Each package's version. Of two with one name, the one that is imported counts."""
    found: dict[str, str] = {}
    for each in metadata.distributions():
        with suppress(OSError, ValueError, TypeError, KeyError):  # a broken installation
            about = each.metadata
            if about["Name"] and about["Version"]:
                found.setdefault(re.sub(r"[-_.]+", "_", about["Name"]).lower(), about["Version"])
    return dict(sorted(found.items()))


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
