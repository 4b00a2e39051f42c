"""The estimates of Agarwal et al. (2021), for the few seeds that an experiment can afford.

Scores come in strata, one for each task: an array with a row for each run. A bootstrap redraws the
runs within each stratum. Unlike in rliable, the strata may differ in size.

rliable's percentile intervals are too narrow for so few runs. Here the bootstrap gives only the
standard error, which Student's t then widens. A share or a probability gets a score interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from marltui.runs.history.stretches import Floats

Strata = Sequence[Floats]

CONFIDENCE = 0.95
RESAMPLES = 10_000
# Curves and aggregates take fewer, since there are many of them.
FEWER_RESAMPLES = 2_000
AGGREGATES = ("median", "iqm", "mean", "optimality_gap")
THRESHOLDS = np.linspace(0, 1, 41)
_SHARES = np.linspace(0, 1, 1001)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    """`low` and `high` are the interval. A single run gives none."""
    high: float | None = None

    def clipped(self) -> "Estimate":
        """For a quantity from 0 to 1, which Student's interval can overshoot."""
        if self.low is None or self.high is None:
            return self
        # Rounding can put the value itself just outside.
        low, high = min(max(self.low, 0.0), self.value), max(min(self.high, 1.0), self.value)
        return Estimate(self.value, low, high)


def iqm(scores: Floats) -> Floats:
    """The mean of the middle half, along the last axis."""
    count = scores.shape[-1]
    middle: Floats = np.sort(scores)[..., count // 4 : count - count // 4]
    return np.asarray(middle.mean(-1))


def interquartile_mean(strata: Strata, resamples: int = RESAMPLES) -> Estimate:
    [estimate] = bootstrapped(strata, lambda drawn: iqm(np.hstack(drawn))[:, None], resamples)
    return estimate


def bootstrapped(
    strata: Strata, statistic: Callable[[Strata], Floats], resamples: int = FEWER_RESAMPLES
) -> list[Estimate]:
    """`statistic` takes each stratum as `[resamples, runs]`, and gives `[resamples, values]`.

    The seed is fixed, so every point of a curve redraws the same runs.
    """
    [values], generator = statistic([scores[None] for scores in strata]), np.random.default_rng(0)
    if not _can_vary(strata):
        return [Estimate(float(value)) for value in values]
    redrawn = statistic([generator.choice(x, (resamples, len(x))) for x in strata])
    return [_with_interval(float(x), y, strata) for x, y in zip(values, redrawn.T, strict=True)]


def aggregates(strata: Strata) -> Floats:
    """The `AGGREGATES` of scores for which 1 is the best. The median and mean are over tasks."""
    means, runs = np.stack([x.mean(-1) for x in strata], -1), np.hstack(strata)
    gap = 1 - np.minimum(runs, 1).mean(-1)
    return np.stack([np.median(means, -1), iqm(runs), means.mean(-1), gap], -1)


def profile(strata: Strata) -> Floats:
    """The share of runs above each of `THRESHOLDS`, as a mean over the tasks."""
    return np.mean([(x[..., None] > THRESHOLDS).mean(-2) for x in strata], 0)  # type: ignore[no-any-return]


def profiles(strata: Strata) -> list[Estimate]:
    """The `profile` with Wilson's intervals, which have a width even where all runs agree."""
    shares, spread = profile(strata), sum(1 / len(x) for x in strata) / len(strata) ** 2
    if not _can_vary(strata):
        return [Estimate(float(share)) for share in shares]
    return [_score_interval(float(share), _SHARES * (1 - _SHARES) * spread) for share in shares]


def probability_of_improvement(one: Strata, other: Strata) -> Estimate:
    """The chance that a run of `one` beats one of `other`, as a mean over tasks. Ties count half.

    The interval is Newcombe's (2006), on the variance of Hanley and McNeil.
    """
    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(one, other, strict=True)]
    value = float(np.mean([table.mean() for table in wins]))
    if not (_can_vary(one) and _can_vary(other)):
        return Estimate(value)
    overlap = (1 - _SHARES) / (2 - _SHARES) + _SHARES / (1 + _SHARES)
    spread = sum((1 + (sum(x.shape) / 2 - 1) * overlap) / x.size for x in wins) / len(wins) ** 2
    return _score_interval(value, _SHARES * (1 - _SHARES) * spread)


def mean_difference(differences: Sequence[float]) -> Estimate:
    """The mean with Student's interval, which holds for a few pairs, unlike a bootstrap's."""
    mean, count = float(np.mean(differences)), len(differences)
    if count < 2:
        return Estimate(mean)
    margin = t_quantile(count - 1) * float(np.std(differences, ddof=1)) / count**0.5
    return Estimate(mean, mean - margin, mean + margin)


@cache
def t_quantile(degrees: int) -> float:
    """Student's two-sided quantile. With t = √degrees tan θ, the density is a power of cos θ."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, (np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1)).cumsum())
    return float(degrees**0.5 * np.tan(np.interp(CONFIDENCE * mass[-1], mass, edges)))


def _can_vary(strata: Strata) -> bool:
    return any(len(scores) > 1 for scores in strata)


def _with_interval(value: float, redrawn: Floats, strata: Strata) -> Estimate:
    count = sum(len(scores) for scores in strata if len(scores) > 1)
    degrees = count - sum(len(scores) > 1 for scores in strata)
    error = float((redrawn - value).std()) * (count / degrees) ** 0.5
    return Estimate(value, value - t_quantile(degrees) * error, value + t_quantile(degrees) * error)


def _score_interval(value: float, variances: Floats) -> Estimate:
    """The range of `_SHARES` that could have given this value. `variances` has one for each."""
    normal = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    fitting = _SHARES[(value - _SHARES) ** 2 <= normal**2 * variances]
    return Estimate(value, float(fitting.min(initial=value)), float(fitting.max(initial=value)))
