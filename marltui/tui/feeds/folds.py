"""A sweep as one entry of the list."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from marltui.runs.records import State
from marltui.runs.status import Status, tally
from marltui.tui.feeds.runs import Entry

# A sweep shows the first of these that any of its runs is in.
_STATES = (
    State.STALLED, State.RUNNING, State.STARTING, State.QUEUED, State.PAUSED,
    State.FAILED, State.LOST, State.STOPPED, State.FINISHED,
)  # fmt: skip


class Fold(NamedTuple):
    entry: Entry
    members: list[Status]


def fold_sweeps(entries: Iterable[Entry]) -> dict[str, Fold]:
    """Each under its name and a slash, which no run's id has."""
    sweeps: dict[str, list[Status]] = {}
    for entry in entries:
        if entry.status.sweep is not None:
            sweeps.setdefault(f"{entry.status.sweep}/", []).append(entry.status)
    return {name: Fold(Entry(_summary(name, runs)), runs) for name, runs in sweeps.items()}


def _summary(name: str, runs: Sequence[Status]) -> Status:
    """It has no returns, since the mean over different settings would say nothing."""
    states, broken = {run.state for run in runs}, next((run for run in runs if run.error), None)
    return Status(
        id=name,
        path=runs[0].path.parent,
        state=next(state for state in _STATES if state in states),
        iteration=sum(run.iteration for run in runs),
        total_iterations=sum(run.total_iterations or 0 for run in runs),
        frames=sum(run.frames for run in runs),
        fps=sum(run.fps or 0 for run in runs if run.state is State.RUNNING),
        error=f"{broken.id}: {broken.error}" if broken else None,
        findings=[finding for run in runs if not run.state.ended for finding in run.findings],
        activity=tally(runs),
        task=_common({run.task for run in runs}, "tasks"),
        algorithm=_common({run.algorithm for run in runs}, "algorithms"),
        host=_common({run.host or "" for run in runs}, "hosts"),
        created=runs[0].created,
    )


def _common(values: set[str], plural: str) -> str:
    return values.pop() if len(values) == 1 else f"{len(values)} {plural}"
