"""Runs, grouped into variants and compared, with a note on whatever weakens the comparison."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from marltui import formatting
from marltui.config.experiment import ScoreMode
from marltui.errors import MarltuiError, UsageError, one_line, suggest
from marltui.reports.results import Result, results_of
from marltui.reports.samples import SCORED_SHARE, Sample, read_sample, unequal_tasks
from marltui.reports.statistics import CONFIDENCE
from marltui.reports.variants import Variant, into_variants
from marltui.runs.code import digest_of
from marltui.runs.records import State
from marltui.runs.run import Run

# With fewer, a bootstrap's interval is far narrower than the truth.
ENOUGH_SEEDS = 5
MOST_NAMED = 4


@dataclass(frozen=True)
class Report:
    metric: str
    variants: list[Variant]
    results: list[Result]
    notes: list[str]
    mode: ScoreMode = "max"
    confidence: float = CONFIDENCE
    names: dict[str, str] = field(default_factory=dict)
    """The user's own, for variants, tasks, groups and the metric."""

    def label(self, variant: str) -> str:
        usual = next(each.label for each in self.variants if each.name == variant)
        return self.names.get(variant) or self.name_of(usual)

    def name_of(self, usual: str) -> str:
        return self.names.get(usual, usual)

    def with_names(self, given: Sequence[str]) -> "Report":
        """Each is `OLD=NEW`. A variant goes by its letter or by its usual label."""
        known = [text for x in self.variants for text in (x.name, x.label)] + [self.metric]
        known += dict.fromkeys(text for x in self.results for text in (*x.tasks, x.group))
        names = {}
        for text in given:
            if not (fitting := [old for old in known if text.startswith(f"{old}=")]):
                if not (old := text.rpartition("=")[0]):
                    raise UsageError(f"--label {text} has to be OLD=NEW, like A=Ours.")
                raise UsageError(f"There is no {old} to label. {suggest(old, known)}")
            old = max(fitting, key=len)
            names[old] = text.removeprefix(f"{old}=")
        return replace(self, names=names)

    @property
    def panels(self) -> dict[str, Result]:
        """Each task's result, and each group's, under a title that says only what differs."""
        return self._titled([each for each in self.results if len(each.tasks) == 1])

    @property
    def overall(self) -> dict[str, Result]:
        """Each group's over all its tasks."""
        return self._titled(list({each.group: each for each in self.results}.values()))

    def _titled(self, results: Sequence[Result]) -> dict[str, Result]:
        def title(result: Result) -> str:
            tasks = f"{len(result.tasks)} tasks" if len(result.tasks) > 1 else min(result.tasks)
            rivals = any(x.tasks.keys() & result.tasks for x in results if x is not result)
            return self.name_of(tasks) + f", {self.name_of(result.group)}" * rivals

        return {title(result): result for result in results}


def compare(
    runs: Sequence[Run],
    metric: str | None = None,
    frames: int | None = None,
    mode: ScoreMode | None = None,
) -> Report:
    """By default on the runs' own score, where each task's shortest run ends."""
    scores = _scores_of(runs)
    agreed, named = len(scores) == 1, metric is not None
    metric = metric or (min(scores)[0] if agreed else "return")
    modes = {own for key, own in scores if key == metric}
    mode = mode or ("min" if modes == {"min"} else "max")
    samples, notes = _read(runs, metric)
    samples, differing = _told_apart_by_code(samples)
    if differing:
        notes.append(f"The runs differ in their code, and are not pooled: {_some(differing)}.")
    # Before any is left out, so that those that stay keep the settings that told them apart.
    variants = into_variants({sample.run: sample.settings for sample in samples})
    if scores and not (agreed or named):
        listed = _some([f"{key} ({own})" for key, own in sorted(scores)])
        notes.append(f"The runs differ in experiment.score, so this is their return: {listed}.")
    if short := [x.run for x in samples if x.frames < (frames or 0)]:
        if len(short) == len(samples):
            raise UsageError(f"The longest run has {max(x.frames for x in samples)} frames.")
        notes.append(f"Left out, with fewer than {frames} frames: {_some(short)}.")
        samples = [sample for sample in samples if sample.run not in short]

    tasks = {sample.task: [x for x in samples if x.task == sample.task] for sample in samples}
    lengths = {task: frames or min(x.frames for x in own) for task, own in tasks.items()}
    if frames is None:
        notes += _unequal_lengths(tasks.values())
    begun = [_up_to(sample, lengths[sample.task]) for sample in samples]
    if late := [
        x.run for x, y in zip(samples, begun, strict=True) if len(y.tracks) < len(x.tracks)
    ]:
        notes.append(f"Left out, with no {metric} by the time of scoring: {_some(late)}.")
    samples = [sample for sample in begun if sample.tracks]
    if not samples:
        raise UsageError(f"None of these runs has the metric {metric} within {frames} frames.")

    staying = {sample.run for sample in samples}
    variants = [replace(x, runs=[run for run in x.runs if run in staying]) for x in variants]
    variants = [variant for variant in variants if variant.runs]
    for task, length in lengths.items():
        own = [sample for sample in samples if sample.task == task]
        notes += [*unequal_tasks(own, length), *_stale(own, length)]
    notes += [*_few_seeds(samples, variants), *_unfinished(samples)]
    results = results_of(samples, variants, lengths, sign=1 if mode == "max" else -1)
    return Report(metric, variants, list(results), notes, mode)


def _scores_of(runs: Sequence[Run]) -> set[tuple[str, ScoreMode]]:
    """The different ones, of the runs that name any."""
    scores = set()
    for run in runs:
        with suppress(MarltuiError, OSError):  # `_read` says so
            if key := (experiment := run.config()["experiment"]).get("score"):
                scores.add((key, experiment["score_mode"]))
    return scores


def _read(runs: Sequence[Run], metric: str) -> tuple[list[Sample], list[str]]:
    by_folder = {run.path.resolve(): run for run in runs}
    ids = Counter(run.id for run in by_folder.values())
    samples, notes = [], []
    for run in by_folder.values():
        name = run.id if ids[run.id] == 1 else str(run.path)
        try:
            samples.append(read_sample(run, name, metric))
        except (MarltuiError, OSError) as error:
            notes.append(f"Left out {name}. {one_line(error)}")
    if not any(sample.tracks for sample in samples):
        raise UsageError(" ".join([_why_none(metric, samples), *notes[:1]]))
    if waiting := [sample.run for sample in samples if sample.is_yet_to_train]:
        notes.append(f"Left out, yet to train: {_some(waiting)}.")
    if lacking := [x.run for x in samples if not (x.tracks or x.is_yet_to_train)]:
        notes.append(f"Left out, with no {metric}: {_some(lacking)}.")
    return [sample for sample in samples if sample.tracks], notes


def _told_apart_by_code(samples: Sequence[Sample]) -> tuple[list[Sample], list[str]]:
    """With a `code` setting, where runs of one task have different versions of a file."""
    versions = defaultdict[tuple[str, str], set[str]](set)
    for sample in samples:
        for name, checksum in sample.code.items():
            versions[sample.task, name].add(checksum)
    told = []
    for sample in samples:
        own = {name: x for name, x in sample.code.items() if len(versions[sample.task, name]) > 1}
        code = {"code": digest_of(own)[:6]} if own else {}
        told.append(sample._replace(settings={**sample.settings, **code}))
    return told, sorted({name for (_, name), found in versions.items() if len(found) > 1})


def _why_none(metric: str, samples: Sequence[Sample]) -> str:
    if samples and all(sample.is_yet_to_train for sample in samples):
        return "None of these runs has finished an iteration yet."
    parts = (key.split("/") for sample in samples for key in sample.keys)
    known = dict.fromkeys("/".join([family, *rest[1:]]) for family, *rest in parts if rest)
    known |= dict.fromkeys(key for sample in samples for key in sample.keys)
    reasons = {
        "return": "That takes an episode that has ended.",
        "eval_return": "That takes an evaluation: see experiment.evaluation_interval.",
    }
    way_out = reasons.get(metric) or suggest(metric, known)
    return f"None of these runs has the metric {metric}. {way_out}"


def _up_to(sample: Sample, frames: int) -> Sample:
    """With only the tracks that have begun by then."""
    return sample._replace(tracks={g: x for g, x in sample.tracks.items() if x.frames[0] <= frames})


def _unequal_lengths(tasks: Iterable[Sequence[Sample]]) -> Iterator[str]:
    for samples in tasks:
        least, most = min(x.frames for x in samples), max(x.frames for x in samples)
        if least < most:
            shortest = _some([sample.run for sample in samples if sample.frames == least])
            yield (
                f"Unequal lengths on {samples[0].task}: runs have up to {most} frames, and all are "
                f"scored at the {least} of {shortest}."
            )


def _stale(samples: Sequence[Sample], length: int) -> Iterator[str]:
    ends = {
        x.run: min(track.frames[track.frames <= length][-1] for track in x.tracks.values())
        for x in samples
    }
    early = [f"{run} at {at:.0f}" for run, at in ends.items() if at <= length * (1 - SCORED_SHARE)]
    if early:
        yield f"Scored at earlier frames, with no value near {length}: {_some(early)}."


def _few_seeds(samples: Sequence[Sample], variants: Sequence[Variant]) -> Iterator[str]:
    by_run = {sample.run: sample for sample in samples}
    fewest: dict[str, int] = {}
    for variant in variants:
        own = [by_run[run] for run in variant.runs]
        fewest[variant.name] = min(Counter(sample.task for sample in own).values())
        uses = Counter((sample.task, sample.seed) for sample in own)
        if twins := [sample.run for sample in own if uses[sample.task, sample.seed] > 1]:
            yield f"{variant.name} counts a seed twice, which narrows its interval: {_some(twins)}."
    if single := _having(fewest, range(1, 2)):
        yield f"Too few seeds for an interval: {single}."
    if few := _having(fewest, range(2, ENOUGH_SEEDS)):
        yield f"Too few seeds: {few}. With fewer than {ENOUGH_SEEDS}, intervals are too narrow."


def _having(counts: Mapping[str, int], among: range) -> str:
    return _some([f"{name} has {count}" for name, count in counts.items() if count in among])


def _unfinished(samples: Sequence[Sample]) -> Iterator[str]:
    if live := [sample.run for sample in samples if not sample.state.ended]:
        yield f"Still live: {_some(live)}."
    for state in (State.FAILED, State.LOST):
        if ended := [sample.run for sample in samples if sample.state is state]:
            yield f"Counted, though {state}: {_some(ended)}."
    for sample in samples:
        if sample.non_finite:
            values = formatting.counted(sample.non_finite, "value")
            yield f"Left out of {sample.run}, as NaN or infinite: {values}."


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
