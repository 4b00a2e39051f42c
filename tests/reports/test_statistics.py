"""The values are rliable 1.2's, from `benchmarks/agreement.py`."""

import numpy as np
import pytest

from marltui.reports.statistics import (
    Estimate,
    interquartile_mean,
    interquartile_means,
    probability_of_improvement,
)

# By runs and tasks: a value and its interval, for the IQM and for the probability of improvement.
RLIABLE = {
    (3, 1): ((0.766667, 0.5, 1.2), (0.222222, 0, 0.6667)),
    (10, 1): ((1.016667, 0.3333, 1.7333), (0.545, 0.26, 0.8)),
    (5, 3): ((4.166667, 3.7, 4.6778), (0.633333, 0.4065, 0.8402)),
    (10, 4): ((5.585, 5.26, 5.945), (0.65875, 0.5362, 0.7775)),
}


def strata(shape, seed):
    scores = np.random.default_rng(seed).normal(seed / 2, 1, shape) + 3 * np.arange(shape[1])
    return list(scores.round(1).T)


@pytest.mark.parametrize("shape", RLIABLE)
def test_the_estimates_are_rliables(shape):
    x, y = strata(shape, 2), strata(shape, 1)
    estimates = interquartile_mean(x), probability_of_improvement(x, y)
    for ours, (value, low, high) in zip(estimates, RLIABLE[shape], strict=True):
        assert ours.value == pytest.approx(value, abs=1e-6)
        assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.04 * (high - low))


def test_strata_may_differ_in_size_and_a_tie_counts_half():
    x, y = [np.array([1.0, 2.0]), np.array([5.0])], [np.array([2.0]), np.array([0.0, 1.0, 9.0])]
    assert probability_of_improvement(x, y).value == pytest.approx((1 / 4 + 2 / 3) / 2)
    assert interquartile_mean(x) == Estimate(*map(pytest.approx, (8 / 3, 7 / 3, 3)))


def test_a_curve_redraws_whole_runs():
    first, second = interquartile_means([np.array([[1.0, 11], [2, 12], [4, 14], [9, 19], [3, 13]])])
    assert second == Estimate(*(pytest.approx(x + 10) for x in (3, first.low, first.high)))
    assert first.low < 3 < first.high
