"""Writing a run's metrics, for marltui's own learner and for a trainer of the user's."""

from collections.abc import Mapping
from functools import partial

from marltui.learner.runtime.reporter import Reporter
from marltui.runs.history.metrics import MetricWriter
from marltui.runs.history.segments import read_index
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import SavedCheckpoint, number_of


class HistoryWriter:
    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self.checkpoint: str | None = None
        """The newest that was saved or restored."""
        self._segment: int | None = None
        self.writer: MetricWriter | None = None

    def go_back(self, checkpoint: str, segment: int) -> None:
        """Nothing is written until `branch`."""
        self.checkpoint, self._segment, self.writer = checkpoint, segment, None

    def segment_for(self, origin: SavedCheckpoint) -> int:
        """For a checkpoint at the origin's iteration, in a history that stays as it is."""
        segments = read_index(self._run.metrics_path).segments
        # In an earlier segment than the newest, it would count as abandoned.
        runs_through_it = segments and segments[-1].after_iteration <= origin.iteration
        abandoned = self._run.checkpoints.find(origin.id).abandoned
        return len(segments) - 1 if runs_through_it and not abandoned else origin.metrics_segment

    def branch(self, iteration: int) -> MetricWriter:
        """Cut the history after that iteration, and go on from there."""
        return self._reporter.write(partial(self._branch, iteration))

    def append(self, iteration: int, row: Mapping[str, float]) -> int:
        """Returns its segment. After a full disk, a new one cuts off the broken row."""

        def append_to(writer: MetricWriter) -> int:
            writer.append(iteration, row)
            return writer.segment

        self._reporter.check_ownership()
        return self._reporter.disk.retry_on_disk_full(
            partial(append_to, self.writer or self.branch(iteration - 1)),
            again=lambda: append_to(self._branch(iteration - 1)),
        )

    def _branch(self, iteration: int) -> MetricWriter:
        origin = number_of(self.checkpoint) if self.checkpoint else None
        self.writer = MetricWriter(self._run.metrics_path, self._segment, iteration, origin)
        self._segment = self.writer.segment
        return self.writer
