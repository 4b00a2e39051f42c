"""Playing an episode into a GIF, in a process of its own: the caller needn't have torch."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from marltui.errors import MarltuiError
from marltui.runs.checkpoints import REPLAY_PREFIX, SavedCheckpoint
from marltui.runs.run import Run

STEP_MILLISECONDS = 100


def playable(run: Run, at: str | None) -> SavedCheckpoint:
    saved = run.find_checkpoint(at)
    saved.verify(only=lambda name: not name.startswith(REPLAY_PREFIX))
    return saved


class Recording:
    def __init__(
        self, run: Run, checkpoint: Path, seed: int, out: Path, *, quiet: bool = True
    ) -> None:
        """Starts at once. Unless it is `quiet`, its tracebacks go where the caller's would."""
        self.step = 0
        arguments = map(str, (run.path, checkpoint, seed, out.absolute()))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "marltui.learner.answers.playback", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
        )

    def wait(self) -> dict[str, Any]:
        """Its `steps` and each group's `returns`. Meanwhile `step` counts up."""
        answer: dict[str, Any] = {}
        with self._process as process:
            for line in process.stdout or ():
                answer = json.loads(line) if line.endswith(b"\n") else {}
                self.step = answer.get("step", self.step)
        if "returns" not in answer:
            cause = answer.get("error", f"It exited with status {process.returncode}.")
            raise MarltuiError(f"Playing the episode failed. {cause}")
        return answer

    def cancel(self) -> None:
        self._process.kill()
