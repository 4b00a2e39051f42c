"""Which stretches of a run's training lead up to the present, and which were abandoned."""

from pathlib import Path

from marltui.runs.storage.files import DamagedFileError, Record, read_record

# Written last in each row, so it also says which rows are whole.
ITERATION = "iteration"


class Segment(Record):
    """What one learner trained, or trained after a rollback."""

    parent: int | None = None
    after_iteration: int = 0
    after_checkpoint: int | None = None
    """The number of the checkpoint that the segment began from, if that is known."""
    keys: list[str] = [ITERATION]
    """The key at position N is stored in the file `N.bin`."""


class Index(Record):
    segments: list[Segment] = []


def read_index(folder: Path) -> Index:
    return read_record(folder / "index.json", Index) or Index()


def branch_points(folder: Path, segments: list[Segment], tip: int) -> dict[int, Segment]:
    """From each segment that leads to the `tip`, latest first, to the one that goes on from it."""
    points = {}
    while (parent := segments[tip].parent) is not None:
        if not 0 <= parent < tip:
            raise DamagedFileError(folder / "index.json")
        points[parent], tip = segments[tip], parent
    return points
