"""Starting marltui's other processes."""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marltui.errors import MarltuiError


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
            python(module, folder, *descriptors, *arguments),
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
            umask=umask_for(folder),
        )


def python(module: str, *arguments: object) -> list[str]:
    # -P: a file named like a library, in the working directory, must not be imported.
    return [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)]


def umask_for(folder: Path) -> int:
    """Its files are as open as it is."""
    return 0o777 & ~folder.stat().st_mode


def ask(question: str, *arguments: object, given: Any = None) -> dict[str, Any]:
    """Run one of the learner's `answers`, with `given` as JSON on its stdin."""
    module = f"marltui.learner.answers.{question}"
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as done:
        atexit.register(done.kill)  # a dashboard may quit while one of its threads waits here
        try:
            output, _ = done.communicate(json.dumps(given).encode())
        finally:
            atexit.unregister(done.kill)
            done.kill()
    result: dict[str, Any] = json.loads(output or "{}")
    if not result or "error" in result:
        raise MarltuiError(result.get("error", f"It exited with status {done.returncode}."))
    return result
