"""Short episodes aren't overcounted."""

import numpy as np
import pytest
import torch

from marltui.learner.data.cohorts import Cohorts
from marltui.learner.data.episodes import Tally
from marltui.learner.data.summary import Summary
from tests.learner.support import make_trainer
from tests.support import game

ENVS, STEPS, LONG, SHORT, CHANCE = 60, 50, 100, 10, 0.1


@pytest.fixture(scope="module")
def specs():
    return make_trainer(*game("Game")).collector.env.groups


def lottery(seed, n_batches):
    """One episode in ten is won, and ends early. A batch is half of a long one."""
    generator, total = np.random.default_rng(seed), n_batches * STEPS
    rows = []
    for _ in range(ENVS):
        lengths = np.where(generator.random(total // SHORT) < CHANCE, SHORT, LONG)
        counts = np.concatenate([np.arange(1, n + 1) for n in lengths])[:total]
        rows.append((counts, np.repeat(lengths, lengths)[:total]))
    length, whole = (torch.tensor(np.array(x), dtype=torch.float) for x in zip(*rows, strict=True))
    for start in range(0, total, STEPS):
        now, end = length[:, start : start + STEPS], whole[:, start : start + STEPS]
        won, last = (x[..., None].expand(-1, -1, 2) for x in ((end == SHORT).float(), now == end))
        info = {"agent": {"goal": won}}
        tally = Tally(
            now == end, now, {"agent": won}, info, {"agent": last}, {"agent": last}, {}, {}
        )
        yield Summary.of(tally, now.shape[1])


def test_the_curve_of_a_policy_that_doesnt_change_is_flat(specs):
    curves = [
        [cohorts.metrics(tally, specs, LONG) for tally in lottery(seed, 12)]
        for seed, cohorts in enumerate(Cohorts() for _ in range(100))
    ]
    for rows in zip(*curves, strict=True):
        if len(values := [row["return/agent"] for row in rows if "episodes" in row]) > 30:
            assert np.mean(values) == pytest.approx(CHANCE, abs=0.025)
    rows = [row for curve in curves for row in curve if "episodes" in row]
    assert len(rows) >= 5 * len(curves)
    assert all(row["return/agent"] == row["final_info/agent/goal"] < 0.35 for row in rows)
    weights = [row["episodes"] for row in rows]
    mean = np.average([row["return/agent"] for row in rows], weights=weights)
    assert mean == pytest.approx(CHANCE, abs=0.005)


def test_waiting_episodes_are_part_of_the_state(specs):
    unbroken, resumed = Cohorts(), Cohorts()
    for tally in lottery(0, 6):
        resumed = Cohorts(resumed.state_dict())
        assert resumed.metrics(tally, specs, LONG) == unbroken.metrics(tally, specs, LONG)
