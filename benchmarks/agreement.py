"""marltui's statistics beside rliable's, and its JSON through marl-eval's own loader.

`python benchmarks/agreement.py [MARL_EVAL_JSON...]`, from marltui's folder with `PYTHONPATH=.`, in
an environment of its own: `pip install rliable 'pandas<3' colorama`, and
`pip install --no-deps id-marl-eval`.
The files are of runs on one task, with the same seeds for each algorithm.
"""

import json
import sys
from pathlib import Path

import numpy as np
from marl_eval.utils import data_processing_utils as marl_eval
from rliable import library, metrics

from marltui.reports import statistics

RESAMPLES, PAIR_RESAMPLES = 50_000, 2_000
SHAPES = [(3, 1), (5, 1), (10, 1), (5, 3), (10, 4)]
"""Runs and tasks."""


def scores_of(shape, seed):
    """Rounded, so that there are ties."""
    tasks = 3 * np.arange(shape[1])
    return (np.random.default_rng(seed).normal(seed / 2, 1, shape) + tasks).round(1)


def show(name, ours, function, scores, resamples):
    np.random.seed(0)  # rliable draws from the global state
    values, intervals = library.get_interval_estimates({name: scores}, function, reps=resamples)
    value, (low, high) = values[name].item(), intervals[name].ravel()
    apart = max(abs(ours.low - low), abs(ours.high - high)) / (high - low)
    print(
        f"{name}: rliable {value:.6f} [{low:.4f}, {high:.4f}]; the value is "
        f"{abs(ours.value - value):.0e} off, the ends up to {apart:.1%} of the interval"
    )


def compare_statistics():
    for shape in SHAPES:
        x, y = scores_of(shape, 2), scores_of(shape, 1)
        ours = statistics.interquartile_mean(list(x.T))
        show(f"IQM {shape}", ours, lambda s: np.array([metrics.aggregate_iqm(s)]), x, RESAMPLES)
        ours = statistics.probability_of_improvement(list(x.T), list(y.T))
        show(f"P(X>Y) {shape}", ours, metrics.probability_of_improvement, (x, y), PAIR_RESAMPLES)


def load_with_marl_eval(files):
    raw = {}
    for file in files:
        [(family, tasks)] = json.loads(Path(file).read_text()).items()
        [(task, algorithms)] = tasks.items()
        for algorithm, seeds in algorithms.items():
            raw.setdefault(family, {}).setdefault(task, {}).setdefault(algorithm, {}).update(seeds)
    processed = marl_eval.data_process_pipeline(raw, metrics_to_normalize=[])
    assert "extra" in processed, "it gives the data back as it was, if it can't read it"
    _, curves = marl_eval.create_matrices_for_rliable(processed, family, metrics_to_normalize=[])
    print("marl-eval:", curves.pop("extra"))
    for metric, by_algorithm in curves.items():
        for algorithm, values in by_algorithm.items():
            print(f"{metric} of {algorithm}, by seed and step: {values[:, 0].round(4).tolist()}")


if __name__ == "__main__":
    compare_statistics()
    if sys.argv[1:]:
        load_with_marl_eval(sys.argv[1:])
