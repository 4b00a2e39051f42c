"""Starting marltui's other processes."""

import atexit
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from marltui.errors import MarltuiError

ENV_WORKER = "env worker"


def leave_deleted_directory() -> bool:
    """Returns whether the working directory was gone, which makes libraries fail obscurely."""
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
    variables: dict[str, str] | None = None,
    directory: Path | None = None,
) -> subprocess.Popen[bytes]:
    """Run a module in a session of its own.

    The module's arguments are the folder, the descriptors that it inherits, and `arguments`. Its
    whole environment and its working directory are this process's, unless they are given.
    """
    with log_path.open("ab") as log:
        return subprocess.Popen(
            python(module, located(folder), *descriptors, *arguments),
            env=variables,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
            umask=umask_for(folder),
        )


def detach(role: str, *arguments: Any, **options: Any) -> None:
    """`spawn` a module that forks at once, so that it ends up in no viewer's process tree."""
    if status := spawn(*arguments, **options).wait():
        raise MarltuiError(f"The {role} couldn't start: Python exited with status {status}.")


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Hold a lock on a folder, against other processes of this host."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some cluster file systems are mounted without locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@cache
def scratch_folder() -> Path:
    """A private folder that lasts as long as this process. Killed ones' are cleared away.

    The folder's lock also keeps systemd-tmpfiles from emptying it during a long run.
    """
    prefix = f"marltui@{socket.gethostname()}@"  # another host's locks may not show here
    for other in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError), ExitStack() as stack:
            if other.stat().st_uid == os.getuid() and time.time() - other.stat().st_mtime > 60:
                stack.callback(os.close, _locked(other))
                shutil.rmtree(other)
    folder, owner = Path(tempfile.mkdtemp(prefix=prefix)), os.getpid()
    with suppress(OSError):  # some cluster file systems are mounted without locks
        _locked(folder)

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not in a fork
            shutil.rmtree(folder, ignore_errors=True)

    return folder.resolve()


def _locked(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def anchored(folder: Path) -> Path:
    """On Linux, a path to the folder that holds for this process's life, however it is renamed."""
    with suppress(OSError):
        if (link := Path(f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}")).is_dir():
            return link
    return folder


def located(path: Path) -> Path:
    """Where an anchored path now leads, for people and for other processes."""
    return path.resolve() if path.is_relative_to("/proc") else path


def python(module: str, *arguments: object) -> list[str]:
    # -P: a file named like a library, in the working directory, must not be imported.
    return [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)]


def umask_for(folder: Path) -> int:
    """The umask that makes files as open as their folder."""
    return 0o777 & ~folder.stat().st_mode


def close_in_forks(*descriptors: int) -> None:
    """A process that the user's code forks would hold these for as long as it lives."""

    def replace() -> None:  # rather than close, so that the numbers aren't given out again
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in descriptors:
            os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)

    os.register_at_fork(after_in_child=replace)


def end_children() -> None:
    """Call this before exiting, or Python would wait for what an env has left running."""
    import multiprocessing

    for child in multiprocessing.active_children():
        child.kill()


class Job:
    """A function in `learner/jobs`, in a process of its own, so the caller loads no torch."""

    def __init__(
        self, name: str, *, quiet: bool = True, prints: bool = False, **arguments: Any
    ) -> None:
        """Start the job. Unless it is `quiet`, its tracebacks go where the caller's would.

        With `prints`, all else that it prints goes there.
        """
        self.progress = 0
        with tempfile.TemporaryFile("w+") as given:  # a pipe would block until the job reads it
            json.dump(arguments, given, default=str)
            given.seek(0)
            self._process = subprocess.Popen(
                python("marltui.learner.jobs", name, *["--no-traceback"] * quiet),
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if quiet and not prints else None,
            )

    def result(self) -> Any:
        """Wait for the job. Meanwhile `progress` counts up."""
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
