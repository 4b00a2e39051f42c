"""Which runs count as one seed: forks of one run, copies, and repeats that came out the same."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from marltui.reports.samples import Sample, Track
from marltui.runs.history.stretches import Floats

# Runs that have more of their frames in common than this are one sample.
MOST_SHARED = 0.1


class Kinship:
    def __init__(self, samples: Sequence[Sample], group: str) -> None:
        self._shared = {
            (n, m): frames
            for (n, one), (m, other) in combinations(enumerate(samples), 2)
            if (frames := _shared_frames(one, other, group))
        }

    def merged(self, values: Floats, frames: float) -> Floats:
        """From a value for each run, the mean of each set of runs that is one sample by then."""
        families = np.arange(len(values))
        for (one, other), shared in self._shared.items():
            if shared > MOST_SHARED * frames:
                families[families == families[other]] = families[one]
        _, numbers = np.unique(families, return_inverse=True)
        return np.bincount(numbers, values) / np.bincount(numbers)


def _shared_frames(one: Sample, other: Sample, group: str) -> float:
    """Returns can be equal by chance. A fork's seconds of training are its parent's too."""
    is_repeat = one.seed == other.seed
    if not (is_repeat or one.is_fork or other.is_fork):
        return 0
    same, differs = _parting(one.tracks.get(group), other.tracks.get(group))
    if not (one.clock and other.clock):
        return same
    return max(min(_parting(one.clock, other.clock)[0], differs), same * is_repeat)


def _parting(one: Track | None, other: Track | None) -> tuple[float, float]:
    """The frames up to which two tracks are equal, and the frames at which they first aren't."""
    if one is None or other is None:
        return 0, np.inf
    count = min(len(one.frames), len(other.frames))
    unequal = (one.frames[:count] != other.frames[:count]) | (
        one.values[:count] != other.values[:count]
    )
    first = int(np.append(unequal, True).argmax())
    same = float(one.frames[first - 1]) if first else 0
    return same, float(one.frames[first]) if first < count else np.inf
