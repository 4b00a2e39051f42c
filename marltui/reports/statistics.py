"""The estimates of Agarwal et al. (2021), for the few seeds that an experiment can afford.

Scores come in strata, one for each task: an array with a row for each run. A bootstrap redraws the
runs within each stratum. Unlike in rliable, the strata may differ in size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Strata = Sequence[Floats]

CONFIDENCE = 0.95
RESAMPLES = 10_000
# For curves and pairs, of which there are many.
FEWER_RESAMPLES = 2_000
AGGREGATES = ("median", "iqm", "mean", "optimality_gap")
THRESHOLDS = np.linspace(0, 1, 41)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    """With `high`, the interval. A single run gives none."""
    high: float | None = None


def iqm(scores: Floats) -> Floats:
    """The mean of the middle half, along the last axis."""
    count = scores.shape[-1]
    middle: Floats = np.sort(scores)[..., count // 4 : count - count // 4]
    return np.asarray(middle.mean(-1))


def interquartile_mean(strata: Strata, resamples: int = RESAMPLES) -> Estimate:
    [estimate] = interquartile_means([scores[:, None] for scores in strata], resamples)
    return estimate


def interquartile_means(strata: Strata, resamples: int = FEWER_RESAMPLES) -> list[Estimate]:
    """At each point of `[runs, points]`. A run is redrawn whole, with all its points."""
    scores, generator = np.concatenate(strata), np.random.default_rng(0)
    if not _can_vary(strata):
        return [Estimate(float(value)) for value in iqm(scores.T)]
    firsts = np.cumsum([0, *map(len, strata)])
    draws = np.hstack(
        [
            first + generator.integers(len(each), size=(resamples, len(each)))
            for first, each in zip(firsts, strata, strict=False)
        ]
    )
    return [_with_interval(float(iqm(point)), iqm(point[draws])) for point in scores.T]


def bootstrapped(strata: Strata, statistic: Callable[[Strata], Floats]) -> list[Estimate]:
    """`statistic` takes each stratum as `[resamples, runs]`, and gives `[resamples, values]`."""
    [values], generator = statistic([scores[None] for scores in strata]), np.random.default_rng(0)
    if not _can_vary(strata):
        return [Estimate(float(value)) for value in values]
    redrawn = statistic([generator.choice(x, (FEWER_RESAMPLES, len(x))) for x in strata])
    return [_with_interval(float(x), y) for x, y in zip(values, redrawn.T, strict=True)]


def aggregates(strata: Strata) -> Floats:
    """`AGGREGATES`, of scores for which 1 is the best. The median and the mean are over tasks."""
    means, runs = np.stack([x.mean(-1) for x in strata], -1), np.hstack(strata)
    gap = 1 - np.minimum(runs, 1).mean(-1)
    return np.stack([np.median(means, -1), iqm(runs), means.mean(-1), gap], -1)


def profile(strata: Strata) -> Floats:
    """The share of runs above each of `THRESHOLDS`, as a mean over the tasks."""
    return np.mean([(x[..., None] > THRESHOLDS).mean(-2) for x in strata], 0)  # type: ignore[no-any-return]


def probability_of_improvement(
    one: Strata, other: Strata, resamples: int = FEWER_RESAMPLES
) -> Estimate:
    """That a run of `one` beats a run of `other`, as a mean over the tasks. A tie counts half."""
    generator = np.random.default_rng(0)

    def shares(count: int) -> Floats:
        """How much of each resample each run makes up."""
        return generator.multinomial(count, np.full(count, 1 / count), resamples) / count

    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(one, other, strict=True)]
    value = float(np.mean([table.mean() for table in wins]))
    if not (_can_vary(one) and _can_vary(other)):
        return Estimate(value)
    redrawn = [(shares(len(table)) @ table * shares(len(table.T))).sum(1) for table in wins]
    return _with_interval(value, np.mean(redrawn, 0).round(12))


def mean_difference(differences: Sequence[float]) -> Estimate:
    """With Student's interval, which holds for a few pairs where a bootstrap's is too narrow."""
    mean, count = float(np.mean(differences)), len(differences)
    if count < 2:
        return Estimate(mean)
    margin = t_quantile(count - 1) * float(np.std(differences, ddof=1)) / count**0.5
    return Estimate(mean, mean - margin, mean + margin)


def t_quantile(degrees: int) -> float:
    """For `CONFIDENCE`, two-sided. With t = √degrees tan θ, the density is a power of cos θ."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, (np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1)).cumsum())
    return float(degrees**0.5 * np.tan(np.interp(CONFIDENCE * mass[-1], mass, edges)))


def _can_vary(strata: Strata) -> bool:
    return any(len(scores) > 1 for scores in strata)


def _with_interval(value: float, redrawn: Floats) -> Estimate:
    low, high = np.quantile(redrawn, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(value, float(low), float(high))
