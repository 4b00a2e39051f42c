"""PQN, and how Q-learning explores."""

import math

import pytest
import torch

from marltui.learner.tensors import take
from tests.learner.algorithms.test_by_hand import make_linear
from tests.learner.support import (
    collect,
    iterate,
    make_trainer,
    minibatch,
    saved_and_loaded,
    steps_of,
)
from tests.support import game

GIVEN = ["algorithm=pqn", "model.num_cells=[]", "experiment.gamma=0.5", "algorithm.lmbda=0.25"]
GIVEN += ["algorithm.advantage_scale=1"]


def prepared(*overrides):
    """Each of two agents values its actions at 1 and 3, so the team's best is 6."""
    trainer = make_trainer(*GIVEN, *overrides)
    pqn = trainer.algorithms["agent"]
    make_linear(pqn.policy.network, bias=[1.0, 3])
    return pqn, collect(trainer, steps=2).experience["agent"]


@pytest.mark.parametrize(("max_steps", "last"), [(5, 4), (1, 4 + 0.5 * 6)], ids=["ends", "is cut"])
def test_the_targets_by_hand(max_steps, last):
    """An episode of two steps, whose agents earn 2 and then 4 on average."""
    pqn, experience = prepared(*game("Cue"), f"task.max_steps={max_steps}")
    rows, grid = experience
    rows.reward[grid] = torch.tensor([[1.0, 3], [8, 0]])
    first = 2 + 0.5 * (0.75 * 6 + 0.25 * last if max_steps > 1 else 6)
    assert pqn.prepare(experience)["target"][grid, 0].tolist() == [[first, last]] * 4


def test_the_loss_by_hand_and_there_is_no_replay_or_target_network():
    pqn, (rows, grid) = prepared(*game("Cue"))
    rows.decision.action["action"][:] = torch.tensor([0, 1])
    steps = take(rows, grid.flatten()[:, None])
    batch = minibatch(steps, None, None)._replace(extras={"target": torch.full((8, 1, 1), 7.0)})
    assert pqn.losses(batch)["td"] == (1 + 3 - 7) ** 2
    assert (pqn.replay, pqn.policy.target) == (None, pqn.policy.network)


@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_its_hidden_layers_are_normalised(model):
    network = make_trainer("algorithm=pqn", f"model={model}").algorithms["agent"].policy.network
    assert any(isinstance(x, torch.nn.LayerNorm) for x in network.modules())


@pytest.mark.parametrize(
    ("algorithm", "task", "end"),
    [
        ("pqn", "lbf/foraging", 0.5),
        ("qmix", "lbf/foraging", 0.5),
        ("pqn", "vmas/navigation", 0.2),
        ("qmix", "vmas/navigation", 0.05),
    ],
)
def test_exploration_stays_high_only_where_rewards_are_sparse(algorithm, task, end, tmp_path):
    given = [f"algorithm={algorithm}", f"task={task}", "experiment.exploration_anneal_frames=1"]
    iterate(first := make_trainer(*given))
    (resumed := make_trainer(*given)).load_state_dict(saved_and_loaded(first, tmp_path))
    [group] = resumed.algorithms.values()
    assert group.exploration.item() == pytest.approx(end)
    view = resumed.collector.view_of(group.spec.name)
    outputs = torch.randn(*view.alive.shape, group.actions.count_combinations())
    choices = {str(group.choose(outputs, view, "sample")) for _ in range(20)}
    assert (len(choices) > 1) == (end == 0.5)


@pytest.mark.parametrize(("algorithm", "share"), [("pqn", 1 / (1 + math.e**2)), ("vdn", 0.5)])
def test_with_dense_rewards_only_pqn_explores_by_a_softmax(algorithm, share):
    """The two values are two standard deviations apart, and ε begins at 1."""
    trainer = make_trainer(f"algorithm={algorithm}", *game("Cue"))
    group, view = trainer.algorithms["agent"], trainer.collector.view_of("agent")
    group.prepare_to_act()
    outputs = torch.tensor([3.0, 1]).expand(*view.alive.shape, -1)
    torch.manual_seed(0)
    worse = torch.stack([group.choose(outputs, view, "explore")[0]["action"] for _ in range(300)])
    assert worse.float().mean().item() == pytest.approx(share, abs=0.03)


def test_a_q_value_has_a_quarter_of_its_outputs_distance_from_the_mean():
    trainer = make_trainer("algorithm=vdn", "model.num_cells=[]", *game("Cue"))
    policy, view = trainer.algorithms["agent"].policy, steps_of(trainer, "agent").view
    for network in (policy.network, policy.target):
        make_linear(network, bias=[1.0, 9])
        assert network(view)[0, 0].tolist() == [[4, 6]] * 2


@pytest.mark.parametrize(("task", "error"), [("lbf/foraging", 9), ("vmas/navigation", 2.5)])
def test_the_error_is_squared_where_rewards_are_sparse_and_hubers_elsewhere(task, error):
    iterate(trainer := make_trainer("algorithm=qmix", f"task={task}"))
    assert trainer.algorithms["agents"].error(torch.tensor(1.0), torch.tensor(4.0)) == error


def test_qmixs_mixer_starts_near_a_sum_even_in_unusual_states():
    qmix = make_trainer("algorithm=qmix", "task=vmas/navigation").algorithms["agents"]
    values = torch.ones(100, 3, 1, requires_grad=True)
    qmix.mixer(values, 3 * torch.randn(100, qmix.state_size)).sum().backward()
    torch.testing.assert_close(values.grad, torch.ones_like(values), atol=0.5, rtol=0)
