"""Questions that need torch, put to a process of their own so that the asker never loads it."""

import json
import subprocess
import sys
from typing import Any

from marltui.errors import MarltuiError


def ask(module: str, *arguments: object, given: Any = None) -> dict[str, Any]:
    """Run a module of the learner's, with `given` as JSON on its stdin."""
    command = [sys.executable, "-P", "-m", f"marltui.learner.{module}", *map(str, arguments)]
    done = subprocess.run(
        command, input=json.dumps(given).encode(), capture_output=True, check=False
    )
    result: dict[str, Any] = json.loads(done.stdout or "{}")
    if not result or "error" in result:
        raise MarltuiError(result.get("error", f"It exited with status {done.returncode}."))
    return result
