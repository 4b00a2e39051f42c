"""Which of a sweep's settings mattered to its score."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from marltui.runs.history.stretches import Floats

MOST_LEVELS = 4


def importances(settings: Sequence[Mapping[str, str]], scores: Sequence[float]) -> dict[str, float]:
    """For each setting that differs, the share of the spread in the runs' ranks that it explains.

    The share is ω², so a setting that does nothing gets about 0 however few the runs. Ranks keep
    one run that diverged from deciding it.
    """
    _, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks, shares = (counts.cumsum() - counts / 2)[places], {}
    for key in dict.fromkeys(key for each in settings for key in each if key != "seed"):
        values = [each.get(key, "") for each in settings]
        _, levels = np.unique(_levels(values), return_inverse=True)
        if (count := levels.max() + 1) > 1:
            means = np.bincount(levels, ranks) / np.bincount(levels)
            total, within = np.square(ranks - ranks.mean()).sum(), np.square(ranks - means[levels])
            noise = within.sum() / (len(ranks) - count) if len(ranks) > count else total
            explained = total - within.sum() - (count - 1) * noise
            shares[key] = max(float(explained / (total + noise)), 0.0) if total else 0.0
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def as_numbers(values: Sequence[str]) -> Floats | None:
    with suppress(ValueError):
        return numbers if np.isfinite(numbers := np.array(values, float)).all() else None
    return None


def _levels(values: Sequence[str]) -> Sequence[Any]:
    """Numbers that are nearly all different go into a few bins of equal size."""
    if len({*values}) <= MOST_LEVELS or (numbers := as_numbers(values)) is None:
        return values
    count = min(MOST_LEVELS, max(len(values) // 3, 2))
    edges = np.quantile(numbers, np.arange(1, count) / count)
    return list(np.searchsorted(edges, numbers))
