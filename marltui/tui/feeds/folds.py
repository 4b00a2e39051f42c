"""A sweep as one entry of the list."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from marltui.runs.control.status import Status, ranked_together, tally
from marltui.runs.state.checkpoints import Score
from marltui.runs.state.records import State
from marltui.runs.studies import Search, Trial
from marltui.tui.feeds.runs import Entry

# A sweep shows the first of these that any of its runs is in.
_STATES = (
    State.STALLED, State.RUNNING, State.STARTING, State.QUEUED, State.PAUSED,
    State.FAILED, State.LOST, State.STOPPED, State.FINISHED,
)  # fmt: skip


class Fold(NamedTuple):
    entry: Entry
    members: list[Status]


def fold_sweeps(entries: Iterable[Entry], studies: Mapping[str, Trial | Search]) -> dict[str, Fold]:
    """Each sweep under its name and a slash, which no run's id has."""
    sweeps: dict[str, list[Status]] = {}
    for entry in entries:
        if entry.status.sweep is not None:
            sweeps.setdefault(f"{entry.status.sweep}/", []).append(entry.status)
    return {
        name: Fold(Entry(_summary(name, runs, studies.get(name[:-1]))), runs)
        for name, runs in sweeps.items()
    }


def _summary(name: str, runs: Sequence[Status], study: Trial | Search | None) -> Status:
    """A status for the whole sweep, with its best run's score if all runs play one game."""
    best, is_trial = max(ranked_together(runs), key=lambda run: run.merit), runs[0].study == "trial"
    score = None
    if best.ranked_by and not is_trial and all(run.game == best.game for run in runs):
        mode = best.score.mode if best.score else "max"
        score = Score(key=best.ranked_by, mode=mode, value=best.ranked_value)
    if study and study.kind == "search" and study.best is not None:
        score = study.score.model_copy(update={"value": study.candidates[study.best].reported})
    inherited = study.iteration if study and study.kind == "trial" else 0
    states, broken = {run.state for run in runs}, next((run for run in runs if run.error), None)
    iteration = sum(max(run.iteration - inherited, 0) for run in runs)
    total = sum(max((run.total_iterations or 0) - inherited, 0) for run in runs)
    if study and study.state == "finished":  # a search stops most of its runs on purpose
        states, total = states - {State.STOPPED} or {State.FINISHED}, iteration
    return Status(
        id=name,
        path=runs[0].path.parent,
        state=next(state for state in _STATES if state in states),
        iteration=iteration,
        total_iterations=total,
        frames=sum(x.frames - x.frames * inherited // max(x.iteration, inherited, 1) for x in runs),
        fps=sum(run.fps or 0 for run in runs if run.state is State.RUNNING),
        error=f"{broken.id}: {broken.error}" if broken else None,
        findings=[finding for run in runs if not run.state.ended for finding in run.findings],
        activity=study.in_short if study else tally(runs),
        score=score,
        study=runs[0].study,
        parent=runs[0].parent if is_trial else None,
        task=_common({run.task for run in runs}, "tasks"),
        algorithm=_common({run.algorithm for run in runs}, "algorithms"),
        host=_common({run.host or "" for run in runs}, "hosts"),
        created=runs[0].created,
    )


def _common(values: set[str], plural: str) -> str:
    return values.pop() if len(values) == 1 else f"{len(values)} {plural}"


def with_trials_under_their_runs(statuses: Sequence[Status]) -> list[str]:
    """The ids in the order given, but with each trial moved to below its run."""
    ids, under = {status.id for status in statuses}, defaultdict[str, list[str]](list)
    for status in statuses:
        is_folded = status.study == "trial" and status.id.endswith("/") and status.parent in ids
        under[status.parent or "" if is_folded else ""].append(status.id)
    return [name for top in under[""] for name in (top, *under.get(top, ()))]
