"""`experiment.loggers=[tensorboard]`: event files, in `tensorboard/`.

TensorBoard's own writer isn't used: its thread dies of a full disk, and the next write then hangs.
"""

import time
from collections.abc import Iterable

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from marltui.learner.loggers.stream import Stream, new_id

_PREFIX = "events.out.tfevents."


class TensorboardLogger(Stream):
    name = "tensorboard"

    def begin(self, number: int, replaced: str | None) -> str:
        for stale in self.folder.glob(f"{_PREFIX}*"):
            stale.unlink()
        self.reopen(stream := new_id(), number)
        return stream

    def reopen(self, stream: str, number: int) -> None:
        # TensorBoard reads the files in the order of their names.
        path = self.folder / f"{_PREFIX}{time.time():.6f}.{stream}"
        self._records = RecordWriter(path.open("wb"))
        self._write(Event(file_version="brain.Event:2"))

    def send(self, step: int, values: Iterable[tuple[str, float]]) -> None:
        scalars = [Summary.Value(tag=key, simple_value=value) for key, value in values]
        self._write(Event(step=step, summary=Summary(value=scalars)))

    def finish(self) -> None:
        self._records.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())
        self._records.flush()
