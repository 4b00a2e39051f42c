import pytest
import torch

from marltui.learner.data.episodes import Tally
from marltui.learner.data.experience import Counts, Decision, discounted_sums, minibatches
from marltui.learner.data.rollout import Rollout, StepRecord
from marltui.learner.envs.grouped import Outcome, View


def played(over):
    """`over` is `[envs, time]`. A view shows 1000 for each env, 10 for each step, and 1 if last."""
    (n_envs, n_steps), rollout = over.shape, None
    alive, zero = torch.ones(n_envs, 1, dtype=torch.bool), torch.zeros(n_envs, 1)
    length = torch.zeros(n_envs)
    for time, ends in enumerate(over.T):
        seen = 1000 * torch.arange(n_envs) + 10 * time
        before, after = (
            View({"x": x[:, None]}, alive, alive, {}) for x in (seen, seen + 10 + ends)
        )
        records = {
            "a": StepRecord(before, Decision({}, zero, zero), Outcome(zero + 1, ~alive, after, {}))
        }
        step = Tally(ends, length := length + 1, {"a": zero}, {"a": {}}, {}, {}, {}, {})
        length = length.masked_fill(ends, 0)
        rollout = rollout or Rollout(records, step, n_steps)
        # As when the device tries a step that it can't take, with room or without.
        rollout.write(records, step._replace(over=~ends), torch.tensor(False))
        rollout.make_room()
        rollout.write(records, step, taken=True)
    return rollout.finish(None).experience["a"]


def test_the_view_after_any_step_is_in_the_next_row():
    rows, grid = played(torch.tensor([[True, False], [False, False]]))
    assert rows.view.observation["x"].flatten().tolist() == [0, 11, 10, 20, 1000, 1010, 1020, 0]
    assert grid.tolist() == [[0, 2], [4, 5]]
    assert rows.is_step.nonzero().flatten().tolist() == [0, 2, 4, 5]
    assert rows.view.alive.flatten().tolist() == [True] * 7 + [False]


@pytest.mark.parametrize("chance", [0, 0.1, 0.6, 1])
def test_any_pattern_of_ends_is_laid_out_whole_and_passed_over_once(chance):
    torch.manual_seed(0)
    rows, grid = played(over := torch.rand(5, 40) < chance)
    seen, expected = (
        rows.view.observation["x"][:, 0],
        1000 * torch.arange(5)[:, None] + 10 * torch.arange(40),
    )
    assert seen[grid].equal(expected)
    assert seen[grid + 1].equal(expected + 10 + over)
    assert rows.reward[:, 0].equal(rows.is_step.float())
    told, counted = Counts.of(rows), Counts.of(rows._replace(is_step=rows.is_step.clone()))
    assert told[:2] == counted[:2] == (200, over[:, :-1].sum() + 5)
    assert counted.longest <= told.longest < 1.125 * counted.longest + 1

    for whole in (False, True):
        for closing, wanted in ((False, rows.is_step), (True, rows.view.alive[:, 0])):
            passed = list(minibatches(rows, 64, whole, closing))
            assert (
                sorted(n for at, own in passed for n in at[own].tolist())
                == wanted.nonzero()[:, 0].tolist()
            )
            assert all(wanted[at].all() for at, _ in passed)
            assert len({at.shape for at, _ in passed}) <= 2


def test_discounted_sums_are_those_of_a_backward_loop():
    torch.manual_seed(0)
    terms, discounts, expected = torch.randn(3, 37), torch.rand(3, 37).round(decimals=1), [0]
    for time in reversed(range(37)):
        expected.insert(0, terms[:, time] + discounts[:, time] * expected[0])
    torch.testing.assert_close(discounted_sums(terms, discounts), torch.stack(expected[:-1], 1))
