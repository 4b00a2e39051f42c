"""The statistics of one group of agents, on one task or over several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from marltui.reports import statistics
from marltui.reports.samples import Sample, Track, common_grid
from marltui.reports.statistics import Estimate, Floats
from marltui.reports.variants import Variant


@dataclass(frozen=True)
class Standing:
    variant: str
    scores: dict[str, float]
    """By run."""
    iqm: Estimate
    frames: list[int]
    curve: list[Estimate]
    """The interquartile mean at each of those."""
    aggregates: dict[str, Estimate]
    """Of normalised scores, for which 1 is the best in either mode."""
    profile: list[Estimate]
    """Likewise."""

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
    """Each with the frames at which its runs are scored. Over several, scores are normalised."""
    standings: list[Standing]
    """The best interquartile mean first."""
    improvements: list[Improvement]

    @property
    def title(self) -> str:
        where = f"{len(self.tasks)} tasks, normalised" if len(self.tasks) > 1 else min(self.tasks)
        return f"{self.group} on {where}"


class _Stratum(NamedTuple):
    frames: int
    tracks: dict[str, Track]
    """By run."""

    def only(self, runs: Sequence[str]) -> "_Stratum":
        return self._replace(tracks={run: self.tracks[run] for run in runs if run in self.tracks})

    def normalised(self) -> "_Stratum":
        """From 0 at the lowest value that any run had up to the scoring, to 1 at the highest."""
        seen = np.concatenate([x.values[x.frames <= self.frames] for x in self.tracks.values()])
        low, span = seen.min(), np.ptp(seen) or 1
        tracks = {run: Track(x.frames, (x.values - low) / span) for run, x in self.tracks.items()}
        return self._replace(tracks=tracks)

    @property
    def scores(self) -> Floats:
        return np.array([track.score(self.frames) for track in self.tracks.values()])


def results_of(
    samples: Sequence[Sample], variants: Sequence[Variant], lengths: Mapping[str, int], sign: int
) -> Iterator[Result]:
    """Group by group: opposed groups' returns would cancel.

    `lengths` are the tasks' frames. `sign` is -1 where lower is better.
    """
    by_group: dict[str, dict[str, _Stratum]] = {}
    for sample in samples:
        for group, track in sample.tracks.items():
            blank = _Stratum(lengths[sample.task], {})
            by_group.setdefault(group, {}).setdefault(sample.task, blank).tracks[sample.run] = track
    for group, strata in by_group.items():
        for task, stratum in strata.items():
            yield _result(group, {task: stratum}, variants, sign)
        if len(strata) > 1:
            overall = _result(
                group, {task: x.normalised() for task, x in strata.items()}, variants, sign
            )
            if overall.standings:
                yield overall


def _result(
    group: str, strata: Mapping[str, _Stratum], variants: Sequence[Variant], sign: int
) -> Result:
    """Of the variants that have runs on every one of the tasks."""
    own = {each.name: [x.only(each.runs) for x in strata.values()] for each in variants}
    own = {name: parts for name, parts in own.items() if all(part.tracks for part in parts)}
    scores = {name: [sign * part.scores for part in parts] for name, parts in own.items()}
    units = [x.normalised() for x in strata.values()]
    merits = {
        x.name: [0.5 + sign * (stratum.only(x.runs).scores - 0.5) for stratum in units]
        for x in variants
    }
    standings = [_standing(name, parts, merits[name]) for name, parts in own.items()]
    standings.sort(key=lambda standing: -sign * standing.iqm.value)
    improvements = [
        Improvement(one, other, statistics.probability_of_improvement(scores[one], scores[other]))
        for one, other in combinations([standing.variant for standing in standings], 2)
    ]
    return Result(group, {task: x.frames for task, x in strata.items()}, standings, improvements)


def _standing(variant: str, strata: Sequence[_Stratum], merits: Sequence[Floats]) -> Standing:
    tracks = {run: track for stratum in strata for run, track in stratum.tracks.items()}
    scores, grid, curve = [x.scores for x in strata], common_grid(list(tracks.values())), []
    if len(grid):
        along = [np.array([track.on(grid) for track in x.tracks.values()]) for x in strata]
        curve = statistics.interquartile_means(along)
    aggregates = statistics.bootstrapped(merits, statistics.aggregates)
    return Standing(
        variant=variant,
        scores=dict(zip(tracks, np.concatenate(scores).tolist(), strict=True)),
        iqm=statistics.interquartile_mean(scores),
        frames=grid.astype(int).tolist(),
        curve=curve,
        aggregates=dict(zip(statistics.AGGREGATES, aggregates, strict=True)),
        profile=statistics.bootstrapped(merits, statistics.profile),
    )
