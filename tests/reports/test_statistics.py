"""The values are rliable 1.2's, from `benchmarks/agreement.py`."""

import numpy as np
import pytest

from marltui.reports.statistics import Estimate, interquartile_mean, probability_of_improvement

# By runs and tasks: the IQM, and the probability of improvement.
RLIABLE = {
    (3, 1): (0.766667, 0.222222),
    (10, 1): (1.016667, 0.545),
    (5, 3): (4.166667, 0.633333),
    (10, 4): (5.585, 0.65875),
}


def strata(shape, seed):
    scores = np.random.default_rng(seed).normal(seed / 2, 1, shape) + 3 * np.arange(shape[1])
    return list(scores.round(1).T)


@pytest.mark.parametrize("shape", RLIABLE)
def test_the_estimates_are_rliables(shape):
    x, y = strata(shape, 2), strata(shape, 1)
    estimates = interquartile_mean(x), probability_of_improvement(x, y)
    assert [each.value for each in estimates] == pytest.approx(RLIABLE[shape], abs=1e-6)


def test_strata_may_differ_in_size_and_a_tie_counts_half():
    x, y = [np.array([1.0, 2.0]), np.array([5.0])], [np.array([2.0]), np.array([0.0, 1.0, 9.0])]
    assert probability_of_improvement(x, y).value == pytest.approx((1 / 4 + 2 / 3) / 2)
    assert interquartile_mean(x).value == pytest.approx(8 / 3)


def test_a_curve_redraws_whole_runs():
    runs = np.array([[1.0, 11], [2, 12], [4, 14], [9, 19], [3, 13]])
    first, second = (interquartile_mean([point]) for point in runs.T)
    assert second == Estimate(*(pytest.approx(x + 10) for x in (3, first.low, first.high)))
    assert first.low < 3 < first.high
