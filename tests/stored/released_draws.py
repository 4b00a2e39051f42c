"""Makes a learner draw as the releases did: a step at a time, from torch's global generator.

A stored run then has to go on with the release's own numbers, which shows that all of its state
was read. The fork server runs this file for a test that names it in `TESTS_PATCH`.
"""

from contextlib import nullcontext

import torch

from marltui.learner.data import replay
from marltui.learner.noise import DrawnAhead
from marltui.learner.randomness import Randomness


def draw_by_priority(totals, n_samples):
    return torch.searchsorted(totals, torch.rand(n_samples, dtype=totals.dtype) * totals[-1])


def draw(self, n_samples, usual=replay.Replay.draw):
    if self._experiment.off_policy_use_prioritized_replay_buffer:
        return usual(self, n_samples)
    steps = self.priorities.nonzero().flatten()
    return steps[torch.randint(len(steps), (n_samples,))], torch.ones(n_samples)


Randomness.in_use = DrawnAhead.in_use = lambda self: nullcontext()
replay.Replay.draw, replay._drawn_from = draw, draw_by_priority
