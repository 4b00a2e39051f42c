"""Starting the supervisor, the learner and the dispatcher."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from marltui.errors import MarltuiError
from marltui.runs.run import Run


def spawn(
    module: str, run: Run, descriptors: Sequence[int], *arguments: object, **variables: str
) -> subprocess.Popen[bytes]:
    """Run a module in a session of its own, which writes to the run's log.

    Its arguments are the folder, the descriptors that it inherits, and these. `variables` are added
    to its environment.
    """
    return spawn_in(run.path, run.log_path, module, descriptors, *arguments, **variables)


def spawn_in(
    folder: Path,
    log_path: Path,
    module: str,
    descriptors: Sequence[int],
    *arguments: object,
    **variables: str,
) -> subprocess.Popen[bytes]:
    with log_path.open("ab") as log:
        return subprocess.Popen(
            python(module, folder, *descriptors, *arguments),
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
            umask=umask_for(folder),
        )


def start_supervisor(run: Run, lock: int, **variables: str) -> None:
    if status := spawn("marltui.supervisor", run, [lock], **variables).wait():
        raise MarltuiError(f"The supervisor couldn't start: Python exited with status {status}.")


def start_learner(run: Run, lock: int, pulse: int) -> subprocess.Popen[bytes]:
    # glibc's cache of small blocks leaves slivers between large aligned ones, which then can't be
    # used again: over a GiB in a long iteration of PPO. Only a new process can turn it off.
    tunables = filter(None, ["glibc.malloc.tcache_count=0", os.environ.get("GLIBC_TUNABLES")])
    return spawn(
        "marltui.learner", run, [lock, pulse], os.getpid(), GLIBC_TUNABLES=":".join(tunables)
    )


def python(module: str, *arguments: object) -> list[str]:
    # -P: a file named like a library, in the working directory, must not be imported.
    return [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)]


def umask_for(folder: Path) -> int:
    """Its files are as open as it is."""
    return 0o777 & ~folder.stat().st_mode
