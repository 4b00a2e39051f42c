"""The statistics of one group of agents, on one task or over several."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from marltui.reports import statistics
from marltui.reports.kinship import Kinship
from marltui.reports.samples import Sample, common_grid
from marltui.reports.statistics import FEWER_RESAMPLES, Estimate
from marltui.reports.variants import Variant
from marltui.runs.history.stretches import Floats

NORMALISED = "normalised"


@dataclass(frozen=True)
class Standing:
    variant: str
    scores: dict[str, float]
    """Each run's score."""
    seeds: int
    """How many independent samples those runs are."""
    failed: int
    iqm: Estimate
    frames: list[int]
    curve: list[Estimate]
    """The interquartile mean at each of the `frames`."""
    aggregates: dict[str, Estimate]
    """The aggregates and the profile are of normalised scores, where 1 is best in either mode."""
    profile: list[Estimate]

    @property
    def count(self) -> str:
        """The number of runs, like `4, 1 failed`, or `5 as 1` for runs that are one sample."""
        merged = f" as {self.seeds}" * (self.seeds < len(self.scores))
        return f"{len(self.scores)}{merged}" + f", {self.failed} failed" * bool(self.failed)

    @property
    def lines(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The curve's frames, values, lows and highs. Without a band, the last two are NaN."""
        points = [(x, y.value, y.low, y.high) for x, y in zip(self.frames, self.curve, strict=True)]
        frames, values, lows, highs = np.array(points, float).reshape(-1, 4).T
        return frames, values, lows, highs


@dataclass(frozen=True)
class Improvement:
    variant: str
    over: str
    probability: Estimate


@dataclass(frozen=True)
class Result:
    group: str
    tasks: dict[str, int]
    """The frames at which each task's runs are scored. Over several, scores are normalised."""
    standings: list[Standing]
    """The best interquartile mean comes first."""
    improvements: list[Improvement]
    failed: dict[str, int]
    """The number of failed runs of each variant that has any, even one with no standing."""
    part: str = ""
    """The runs' value of a `--by` key that is no task setting, like `algorithm=ippo`."""

    @property
    def where(self) -> str:
        return f"{len(self.tasks)} tasks, {NORMALISED}" if len(self.tasks) > 1 else min(self.tasks)

    @property
    def title(self) -> str:
        part = f", {self.part}" if self.part and len(self.tasks) > 1 else ""
        return f"{self.group} on {self.where}{part}"


@dataclass(frozen=True)
class _Stratum:
    """One task's runs. Their values are counted from `low`, in units of `span`."""

    group: str
    frames: int
    samples: list[Sample]
    seen: list[float]
    """The task's extreme values, which the strata of a task that `--by` has split share."""
    low: float = 0.0
    span: float = 1.0

    def only(self, runs: Sequence[str]) -> "_Stratum":
        return replace(self, samples=[sample for sample in self.samples if sample.run in runs])

    def normalised(self) -> "_Stratum":
        """Scaled so that 0 and 1 are the extremes that any run had reached up to the scoring."""
        return replace(self, low=min(self.seen), span=max(self.seen) - min(self.seen) or 1)

    def add(self, sample: Sample) -> None:
        track = sample.track_on_task(self.group)
        earlier = track.values[track.frames <= self.frames] if track else np.empty(0)
        values = np.append(earlier, sample.score(self.group, self.frames))
        self.samples.append(sample)
        self.seen.extend([values.min(), values.max()])

    @cached_property
    def kinship(self) -> Kinship:
        return Kinship(self.samples, self.group)

    @cached_property
    def by_run(self) -> Floats:
        scores = np.array([sample.score(self.group, self.frames) for sample in self.samples])
        return np.asarray((scores - self.low) / self.span)

    @property
    def scores(self) -> Floats:
        """A score for each independent sample."""
        return self.kinship.merged(self.by_run, self.frames)

    def along(self, grid: Floats, smoothing: float) -> Floats:
        tracks = (sample.tracks[self.group] for sample in self.samples)
        return (np.array([x.on(grid, smoothing * grid[-1]) for x in tracks]) - self.low) / self.span


def results_of(
    samples: Sequence[Sample],
    failed: Sequence[Sample],
    variants: Sequence[Variant],
    lengths: Mapping[str, int],
    sign: int,
    smoothing: float,
) -> Iterator[Result]:
    """The results for each group apart, since opposed groups' returns would cancel.

    `lengths` are the tasks' frames. `sign` is -1 where lower is better.
    """
    by_group: dict[str, dict[str, dict[str, _Stratum]]] = {}
    seen = defaultdict[tuple[str, str], list[float]](list)
    for sample in samples:
        game = sample.task.removesuffix(sample.part).rstrip()
        for group in sample.scored_groups:
            strata = by_group.setdefault(group, {}).setdefault(sample.part, {})
            blank = _Stratum(group, lengths[sample.task], [], seen[group, game])
            strata.setdefault(sample.task, blank).add(sample)
    for strata in (x for parts in by_group.values() for x in parts.values()):
        for task, stratum in strata.items():
            yield _result({task: stratum}, failed, variants, sign, smoothing)
        runs = [sample.run for stratum in strata.values() for sample in stratum.samples]
        if len(strata) > 1 and len(runs) == len({*runs}):  # a run may have several evaluations
            units = {task: x.normalised() for task, x in strata.items()}
            if (overall := _result(units, failed, variants, sign, smoothing)).standings:
                yield overall


def _result(
    strata: Mapping[str, _Stratum],
    failed: Sequence[Sample],
    variants: Sequence[Variant],
    sign: int,
    smoothing: float,
) -> Result:
    """The result for the variants that have runs on every one of the tasks."""
    own = {each.name: [x.only(each.runs) for x in strata.values()] for each in variants}
    own = {name: parts for name, parts in own.items() if all(part.samples for part in parts)}
    scores = {name: [sign * part.scores for part in parts] for name, parts in own.items()}
    units = [x.normalised() for x in strata.values()]
    lost = {sample.run for sample in failed if sample.task in strata}
    failures = {x.name: count for x in variants if (count := len(lost & {*x.runs, *x.failed}))}
    standings = []
    for x in (x for x in variants if x.name in own):
        merits = [0.5 + sign * (stratum.only(x.runs).scores - 0.5) for stratum in units]
        standings.append(_standing(x.name, own[x.name], merits, failures.get(x.name, 0), smoothing))
    standings.sort(key=lambda standing: -sign * standing.iqm.value)
    improvements = [
        Improvement(one, other, statistics.probability_of_improvement(scores[one], scores[other]))
        for one, other in combinations([standing.variant for standing in standings], 2)
    ]
    tasks = {task: x.frames for task, x in strata.items()}
    first = next(iter(strata.values()))
    return Result(first.group, tasks, standings, improvements, failures, first.samples[0].part)


def _standing(
    variant: str,
    strata: Sequence[_Stratum],
    merits: Sequence[Floats],
    failed: int,
    smoothing: float,
) -> Standing:
    runs, scores = [x.run for y in strata for x in y.samples], [x.scores for x in strata]
    tracks = [x.track_on_task(stratum.group) for stratum in strata for x in stratum.samples]
    grid = common_grid([x for x in tracks if x]) if all(tracks) else np.empty(0)
    aggregates = statistics.bootstrapped(merits, statistics.aggregates)
    iqm = statistics.interquartile_mean(scores)
    return Standing(
        variant=variant,
        scores=dict(zip(runs, np.concatenate([x.by_run for x in strata]).tolist(), strict=True)),
        seeds=sum(map(len, scores)),
        failed=failed,
        iqm=iqm.clipped() if len(strata) > 1 else iqm,
        frames=grid.astype(int).tolist(),
        curve=_curve(strata, grid, smoothing) if len(grid) else [],
        aggregates=dict(zip(statistics.AGGREGATES, map(Estimate.clipped, aggregates), strict=True)),
        profile=statistics.profiles(merits),
    )


def _curve(strata: Sequence[_Stratum], grid: Floats, smoothing: float) -> list[Estimate]:
    """Runs that are one sample early on may be several later."""
    along, points = [stratum.along(grid, smoothing) for stratum in strata], []
    for at, frames in enumerate(grid):
        values = [x.kinship.merged(y[:, at], frames) for x, y in zip(strata, along, strict=True)]
        point = statistics.interquartile_mean(values, FEWER_RESAMPLES)
        # After the scoring, a normalised curve can leave the range.
        is_bounded = len(strata) > 1 and all(frames <= x.frames for x in strata)
        points.append(point.clipped() if is_bounded else point)
    return points
