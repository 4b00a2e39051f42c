"""The host's readings, left in the run folder for viewers on other hosts."""

from marltui.hardware.readings import READINGS, Sensor
from marltui.runs.files import write_record
from marltui.runs.run import Run


class ReadingsRecorder:
    def __init__(self, run: Run) -> None:
        self._path, self._sensor = run.path / READINGS, Sensor(run.path)

    def record(self, learner_pid: int) -> None:
        write_record(self._path, self._sensor.read(learner_pid))
