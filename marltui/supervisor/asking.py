"""Questions that need torch, put to a process of their own so that the asker never loads it."""

import atexit
import json
import subprocess
import sys
from typing import Any

from marltui.errors import MarltuiError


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
