"""Starting marltui's other processes."""

import atexit
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marltui.errors import MarltuiError

ENV_WORKER = "env worker"


def leave_deleted_directory() -> bool:
    """Libraries fail on it without saying why. Returns whether it was."""
    try:
        Path.cwd()
    except FileNotFoundError:
        os.chdir(os.sep)
        return True
    return False


def spawn(
    folder: Path,
    log_path: Path,
    module: str,
    descriptors: Sequence[int],
    *arguments: object,
    **variables: str,
) -> subprocess.Popen[bytes]:
    """Run a module in a session of its own.

    Its arguments are the folder, the descriptors that it inherits, and these. `variables` are added
    to its environment.
    """
    with log_path.open("ab") as log:
        return subprocess.Popen(
            python(module, located(folder), *descriptors, *arguments),
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
            umask=umask_for(folder),
        )


def anchored(folder: Path) -> Path:
    """A path to it that holds for this process's life, however it is renamed. Linux only."""
    link = Path(f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}")
    return link if link.is_dir() else folder


def located(path: Path) -> Path:
    """Where an anchored path now leads, for people and for other processes."""
    return path.resolve() if path.is_relative_to("/proc") else path


def python(module: str, *arguments: object) -> list[str]:
    # -P: a file named like a library, in the working directory, must not be imported.
    return [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)]


def umask_for(folder: Path) -> int:
    """Its files are as open as it is."""
    return 0o777 & ~folder.stat().st_mode


def close_in_forks(*descriptors: int) -> None:
    """A process that the user's code forks would hold them for as long as it lives."""

    def replace() -> None:  # rather than close, so that the numbers aren't given out again
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in descriptors:
            os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)

    os.register_at_fork(after_in_child=replace)


def end_children() -> None:
    """Before exiting, or Python would wait for those that an env has left running."""
    import multiprocessing

    for child in multiprocessing.active_children():
        child.kill()


class Job:
    """A function in `learner/jobs`, in a process of its own, so the caller loads no torch."""

    def __init__(self, name: str, *, quiet: bool = True, **arguments: Any) -> None:
        """Starts at once. Unless it is `quiet`, its tracebacks go where the caller's would."""
        self.progress = 0
        with tempfile.TemporaryFile("w+") as given:  # a pipe would block until the job reads it
            json.dump(arguments, given, default=str)
            given.seek(0)
            self._process = subprocess.Popen(
                python("marltui.learner.jobs", name),
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if quiet else None,
            )

    def result(self) -> Any:
        """Waits for it. Meanwhile `progress` counts up."""
        said: dict[str, Any] = {}
        with self._process as process:
            for line in process.stdout or ():
                said = json.loads(line) if line.endswith(b"\n") else {}
                self.progress = said.get("progress", self.progress)
        if "result" not in said:
            raise MarltuiError(said.get("error", f"It exited with status {process.returncode}."))
        return said["result"]

    def cancel(self) -> None:
        self._process.kill()


def run_job(name: str, **arguments: Any) -> Any:
    """A job that doesn't outlive its caller."""
    job = Job(name, **arguments)
    atexit.register(job.cancel)  # a dashboard may quit while one of its threads waits here
    try:
        return job.result()
    finally:
        atexit.unregister(job.cancel)
        job.cancel()
