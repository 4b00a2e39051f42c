"""Where a comparison's scores come from, and which runs get one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from marltui import formatting
from marltui.config.reading.migration import masked_config
from marltui.errors import UsageError, suggest
from marltui.reports.samples import SCORED_SHARE, Sample
from marltui.runs.state.evaluations import FINAL, TRAINING
from marltui.runs.state.records import State

MOST_NAMED = 4


class Scored(NamedTuple):
    samples: list[Sample]
    lengths: dict[str, int]
    """The frames at which each task's runs are scored."""
    basis: str
    """`final`, `training`, or the names of stored evaluations."""
    notes: list[str]


def with_evaluations(samples: Sequence[Sample], names: Sequence[str]) -> list[Sample]:
    """A sample for each run and each of the stored evaluations that are named."""
    known = sorted({name for sample in samples for name in sample.store.names()})
    for name in names:
        if name not in known:
            way_out = suggest(name, known) or f"Make it with `marltui eval RUN... --as {name}`."
            raise UsageError(f"None of these runs has an evaluation {name!r}. {way_out}")
    found = [(name, x, x.store.read(name)) for name in names for x in samples]
    settings = {name: each.settings for name, _, each in found if each}
    # Evaluations are told apart by their task settings, or else by their names.
    games = {str({k: x for k, x in y.items() if k.startswith("task")}) for y in settings.values()}
    return [
        sample.scored_by(each)._replace(
            frames=each.frames if each else sample.frames,
            evaluated_with={
                **masked_config(each.settings if each else settings[name]),  # titles show them
                **({"eval": name} if len(games) < len(names) else {}),
            },
        )
        for name, sample, each in found
    ]


def score(
    samples: Sequence[Sample], metric: str, frames: int | None, asked: Sequence[str]
) -> Scored:
    """Score by the evaluations that `--eval` has `asked` for, or by the final one if possible."""
    if asked and list(asked) != [TRAINING]:
        return _by_evaluation(samples, metric, asked)
    rivals = [x for x in samples if not x.state.ended_badly and x.state is not State.STOPPED]
    if not (asked or frames) and rivals and all(x.scored_by(x.final).scores for x in rivals):
        if not list(_unequal_lengths(rivals)):
            return _by_evaluation(samples, metric, [FINAL])
        scored = _by_training(samples, metric, frames)
        note = "Scored by their training, as their final evaluations came at unequal frames."
        return scored._replace(notes=[*scored.notes, note])
    return _by_training(samples, metric, frames)


def some(names: Sequence[str]) -> str:
    return formatting.some(names, MOST_NAMED)


def note_on(subjects: Iterable[str], words: str) -> list[str]:
    """A note that lists its subjects after the words, or no note if there are none."""
    return [f"{words}: {some(names)}."] if (names := list(dict.fromkeys(subjects))) else []


def _by_evaluation(samples: Sequence[Sample], metric: str, names: Sequence[str]) -> Scored:
    samples = [x.scored_by(x.final) for x in samples] if list(names) == [FINAL] else samples
    basis = " and ".join(names)
    if not (scored := [sample for sample in samples if sample.scores]):
        raise UsageError(f"None of these runs has {metric} in its evaluation {basis}.")
    lacking = (x.run for x in samples if not (x.scores or x.state.ended_badly))
    notes = note_on(lacking, f"Left out, with no {metric} in the evaluation {basis}")
    notes += [f"{words}." for words in _unequal_lengths(scored)]
    lengths = {task: max(x.frames for x in own) for task, own in _by_task(scored).items()}
    return Scored(scored, lengths, basis, notes)


def _by_training(samples: Sequence[Sample], metric: str, frames: int | None) -> Scored:
    notes = note_on((x.run for x in samples if x.is_yet_to_train), "Left out, yet to train")
    idle = (x.run for x in samples if not (x.tracks or x.is_yet_to_train or x.state.ended_badly))
    notes += note_on(idle, f"Left out, with no {metric}")
    tasks = _by_task(samples := [sample for sample in samples if sample.tracks])
    if not samples:
        raise UsageError(f"None of these runs has the metric {metric} in its training.")
    if (frames or 0) > (most := max(sample.frames for sample in samples)):
        raise UsageError(f"The longest run has {most} frames.")
    lengths = {task: frames or _length(own) for task, own in tasks.items()}
    scored = []
    for task, own in tasks.items():
        length = lengths[task]
        short = (x.run for x in own if x.frames < length and not x.state.ended_badly)
        notes += note_on(short, f"Left out, with fewer than {length} frames")
        own = [sample for sample in own if sample.frames >= length]
        if frames is None and (longest := max(x.frames for x in own)) > length:
            shortest = some([sample.run for sample in own if sample.frames == length])
            notes.append(
                f"Unequal lengths on {task}: runs have up to {longest} frames, and all are scored "
                f"at the {length} of {shortest}."
            )
        begun = [_up_to(sample, length) for sample in own]
        late = (x.run for x, y in zip(own, begun, strict=True) if len(y.tracks) < len(x.tracks))
        notes += note_on(late, f"Left out, with no {metric} by the time of scoring")
        own = [sample for sample in begun if sample.tracks]
        notes += _stale(own, length)
        scored += own
    if not scored:
        raise UsageError(f"None of these runs has the metric {metric} within {frames} frames.")
    return Scored(scored, lengths, TRAINING, notes)


def _length(samples: Sequence[Sample]) -> int:
    """The frames of the shortest run, disregarding those that failed or were stopped early."""
    sound = [sample for sample in samples if not sample.state.ended_badly]
    whole = [sample for sample in sound if sample.state is not State.STOPPED]
    return min(sample.frames for sample in whole or sound or samples)


def _by_task(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    tasks = dict.fromkeys(sample.task for sample in samples)
    return {task: [sample for sample in samples if sample.task == task] for task in tasks}


def _unequal_lengths(samples: Sequence[Sample]) -> Iterator[str]:
    """Batches of other sizes end a little apart."""
    for task, own in _by_task(samples).items():
        least, most = min(x.frames for x in own), max(x.frames for x in own)
        if least < most * (1 - SCORED_SHARE):
            yield f"Unequal lengths on {task}: the runs have from {least} to {most} frames"


def _up_to(sample: Sample, frames: int) -> Sample:
    """The sample with only the tracks that have begun by then."""
    return sample._replace(tracks={g: x for g, x in sample.tracks.items() if x.frames[0] <= frames})


def _stale(samples: Sequence[Sample], length: int) -> list[str]:
    ends = {
        x.run: min(track.frames[track.frames <= length][-1] for track in x.tracks.values())
        for x in samples
    }
    early = [f"{run} at {at:.0f}" for run, at in ends.items() if at <= length * (1 - SCORED_SHARE)]
    return note_on(early, f"Scored at earlier frames, with no value near {length}")
