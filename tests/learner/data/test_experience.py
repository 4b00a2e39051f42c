import torch

from marltui.learner.data.experience import Decision, StepRecord, lay_out
from marltui.learner.envs.grouped import Outcome, View


def test_the_view_after_any_step_is_in_the_next_row():
    alive, zero = torch.ones(2, 1, dtype=torch.bool), torch.zeros(2, 1)

    def step(before, after):
        views = [
            View({"x": torch.tensor(each)[:, None]}, alive, alive, {}) for each in (before, after)
        ]
        return StepRecord(views[0], Decision({}, zero, zero), Outcome(zero, ~alive, views[1], {}))

    # The first env's episode ends on seeing 11, and its next begins with 20.
    steps = [step([10, 50], [11, 51]), step([20, 51], [21, 52])]
    rows, grid = lay_out(steps, torch.tensor([[True, False], [False, False]]))
    assert rows.view.observation["x"].flatten().tolist() == [10, 11, 20, 21, 50, 51, 52]
    assert grid.tolist() == [[0, 2], [4, 5]]
    assert rows.is_step.nonzero().flatten().tolist() == [0, 2, 4, 5]
