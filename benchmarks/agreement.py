"""marltui's statistics beside rliable's, and its JSON through marl-eval's own loader.

Run this from marltui's folder, in an environment of its own that has
`pip install rliable 'pandas<3' colorama` and `pip install --no-deps id-marl-eval`.
"""

import importlib
import json
from pathlib import Path

import numpy as np

from benchmarks.support.runner import ANY, UnavailableError, judged, part, sized
from marltui.reports import statistics

SHAPES = [(3, 1), (5, 1), (10, 1), (5, 3), (10, 4)]
"""Runs and tasks."""


def imported(module):
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnavailableError(f"{error}. benchmarks/agreement.py says what to install.") from None


def scores_of(shape, seed):
    """Random scores, rounded so that there are ties."""
    tasks = 3 * np.arange(shape[1])
    return (np.random.default_rng(seed).normal(seed / 2, 1, shape) + tasks).round(1)


def beside_rliable(name, ours, statistic, scores, resamples):
    np.random.seed(0)  # rliable draws from the global state
    estimate = imported("rliable.library").get_interval_estimates
    values, intervals = estimate({name: scores}, statistic, reps=sized(resamples, 100))
    value, (low, high) = values[name].item(), intervals[name].ravel()
    return {
        "Estimate": name,
        "rliable": f"{value:.6f}",
        "marltui": judged(f"{ours.value:.6f}", abs(ours.value - value) < 1e-6),
        "marltui's interval": f"{(ours.high - ours.low) / (high - low):.2f}× as wide",
    }


@part()
def rliable():
    """The estimates, which must be equal, and how much wider marltui's intervals are.

    rliable's intervals are a bootstrap's percentiles. marltui's interval for an IQM is Student's,
    which is wider. For a probability it is Newcombe's, which may be narrower.
    """
    metrics = imported("rliable.metrics")

    def iqm(scores):
        return np.array([metrics.aggregate_iqm(scores)])

    for shape in SHAPES:
        x, y = scores_of(shape, 2), scores_of(shape, 1)
        ours = statistics.interquartile_mean(list(x.T))
        yield beside_rliable(f"IQM {shape}", ours, iqm, x, 50_000)
        ours = statistics.probability_of_improvement(list(x.T), list(y.T))
        yield beside_rliable(f"P {shape}", ours, metrics.probability_of_improvement, (x, y), 2000)


@part(ANY)
def marl_eval(files):
    """Given JSON files of runs on one task, with the same seeds for each algorithm, loads them."""
    loader, raw = imported("marl_eval.utils.data_processing_utils"), {}
    if not files:
        raise UnavailableError("Name the JSON files.")
    for file in files:
        [(family, tasks)] = json.loads(Path(file).read_text()).items()
        [(task, algorithms)] = tasks.items()
        for algorithm, seeds in algorithms.items():
            raw.setdefault(family, {}).setdefault(task, {}).setdefault(algorithm, {}).update(seeds)
    processed = loader.data_process_pipeline(raw, metrics_to_normalize=[])
    assert "extra" in processed, "marl-eval gives back data that it can't read"
    _, curves = loader.create_matrices_for_rliable(processed, family, metrics_to_normalize=[])
    del curves["extra"]
    for metric, by_algorithm in curves.items():
        for algorithm, values in by_algorithm.items():
            by_seed = values[:, 0].round(4).tolist()
            yield {"Metric": metric, "Algorithm": algorithm, "By seed and step": by_seed}
