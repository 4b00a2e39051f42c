"""The host's readings, left in the run folder for viewers on other hosts."""

import json
from dataclasses import asdict

from marltui.hardware.gpus import read_gpus
from marltui.hardware.host import read_host
from marltui.runs.files import write_whole
from marltui.runs.run import Run


class ReadingsRecorder:
    def __init__(self, run: Run) -> None:
        self._path = run.path / "readings.json"

    def record(self, learner_pid: int) -> None:
        gpus = [asdict(gpu) for gpu in read_gpus(learner_pid)]
        write_whole(self._path, json.dumps({"host": asdict(read_host(learner_pid)), "gpus": gpus}))
