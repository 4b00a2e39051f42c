import math

import pytest
import torch

from marltui.config.commands import Set
from marltui.errors import MarltuiError
from marltui.learner.sharing.diversity import diversity
from tests.learner.support import change, iterate, make_trainer, saved_and_loaded, share
from tests.support import game

NAVIGATION = [
    "task=vmas/navigation",
    "task.collisions=false",
    "model=dico",
    "model.num_cells=[16]",
    "experiment.on_policy_collected_frames_per_batch=1000",
    "experiment.on_policy_n_envs_per_worker=250",
    "experiment.on_policy_minibatch_size=100",
    "experiment.off_policy_collected_frames_per_batch=1000",
    "experiment.off_policy_n_envs_per_worker=250",
    "experiment.off_policy_train_batch_size=100",
    "experiment.off_policy_n_optimizer_steps=20",
    "experiment.lr=5e-5",
]


@pytest.mark.parametrize(
    ("algorithm", "actions", "outputs", "expected"),
    [
        ("ippo", "box", [[0, 0, 0, 0], [3, 4, 0, 0]], 5),  # W2 between means 5 apart
        ("isac", "discrete", [[0, 0, -99], [math.log(3), 0, -99]], 0.25),  # total variation
        ("iddpg", "box", [[0, 0], [math.atanh(0.6), math.atanh(0.8)]], 1),  # Euclidean
        ("iql", "discrete", [[1, 0, 0], [0, 0, 1]], 1),  # they disagree
    ],
)
def test_snd_is_the_mean_distance_between_pairs(algorithm, actions, outputs, expected):
    trainer = make_trainer(
        f"algorithm={algorithm}", *game("Everything"), f"task.kwargs.actions={actions}"
    )
    assert iterate(trainer)[0]["snd/agent"] == 0
    share(trainer, [["agent_0", "agent_2"], ["agent_1"]])
    group = trainer.algorithms["agent"]
    with torch.no_grad():
        group.policy.weights[-2].zero_()
        group.policy.weights[-1].copy_(torch.tensor(outputs))
    snd, matrix = diversity(group)
    torch.testing.assert_close(matrix, expected * torch.tensor([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]]))
    assert snd == pytest.approx(expected * 2 / 3)


@pytest.mark.parametrize("algorithm", ["ippo", "maddpg"])
def test_dico_holds_its_target_and_follows_a_change(algorithm):
    trainer = make_trainer(f"algorithm={algorithm}", *NAVIGATION, "model.desired_snd=0.1")
    for target in (0.1, 0.3, 0.6, 0):
        change(trainer, Set(values={"model.desired_snd": target}))
        assert [row["snd/agents"] for row in iterate(trainer, 2)] == pytest.approx(
            [target] * 2, rel=0.1
        )


def test_unconstrained_dico_has_a_measured_snd_and_goes_on_exactly_from_a_checkpoint(tmp_path):
    trainer = make_trainer(*NAVIGATION)
    assert 0 < iterate(trainer)[0]["snd/agents"] < math.inf
    change(trainer, Set(values={"model.desired_snd": 3}))  # so wide that actions leave their range
    assert iterate(trainer)[0]["loss/agents/range"] > 0
    state, expected = saved_and_loaded(trainer, tmp_path), iterate(trainer)
    resumed = make_trainer(*NAVIGATION, "model.desired_snd=3")
    resumed.load_state_dict(state)
    assert iterate(resumed) == expected


def test_dico_refuses_sharing_and_discrete_actions():
    with pytest.raises(MarltuiError, match="always has a deviation"):
        share(make_trainer(*NAVIGATION), True)
    with pytest.raises(MarltuiError, match="needs PPO or DDPG"):
        make_trainer(*NAVIGATION, "algorithm=qmix")


def test_a_large_group_is_sampled_with_safe_points_and_its_estimate_is_unbiased():
    """Agent n's action is n / 40, so the mean distance over pairs is 41 / 120."""
    crowd = ["task=vmas/navigation", "task.n_agents=40", "task.collisions=false", "algorithm=iddpg"]
    trainer = make_trainer(*crowd, "task.agent_radius=0.02", "experiment.share_policy_params=false")
    iterate(trainer)
    group, estimates, safe_points = trainer.algorithms["agents"], [], []
    with torch.no_grad():
        group.policy.weights[-2].zero_()
        group.policy.weights[-1].zero_()[:, 0] = (torch.arange(40) / 40).atanh()
    for group.updates in range(100):
        estimates.append(diversity(group, 2, lambda: safe_points.append(None)).snd)
    assert sum(estimates) / 100 == pytest.approx(41 / 120, abs=0.02)
    assert len(safe_points) == 100 * 6
