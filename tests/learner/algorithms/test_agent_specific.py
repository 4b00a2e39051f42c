"""Centralised critics that take a pass for each agent."""

import pytest
import torch

from marltui.learner.models.joining import join_from_each
from tests.learner.algorithms.test_by_hand import BOX_CUE, LINEAR, make_linear, policy_gradient
from tests.learner.support import make_trainer, transitions_of
from tests.support import game


def test_each_agent_comes_first_and_those_that_are_gone_are_zeros():
    values = torch.tensor([[[[1.0, 2], [3, 4], [5, 6]]]])
    joined = join_from_each(values, torch.tensor([[[True, False, True]]]))
    assert joined.tolist() == [[[[1, 2, 0, 0, 5, 6], [0, 0, 5, 6, 1, 2], [5, 6, 1, 2, 0, 0]]]]


def test_images_are_joined_by_their_channels():
    images = torch.arange(2.0)[:, None, None, None].expand(1, 1, 2, 4, 5, 3)
    joined = join_from_each(images, torch.ones(1, 1, 2, dtype=torch.bool))
    assert joined[0, 0, :, 3, 4].tolist() == [[0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]]


@pytest.mark.parametrize(("own_q", "slope"), [(True, 1), (False, 1 + 2)])
def test_maddpg_by_hand(own_q, slope):
    """Q is one's own action, twice the partner's, and 10 or 20 for the place."""
    trainer = make_trainer(*LINEAR, "algorithm=maddpg", *BOX_CUE, f"algorithm.own_q={own_q}")
    group, batch = trainer.algorithms["agent"], transitions_of(trainer, "agent")
    make_linear(group.policy.network)
    make_linear(group.critic.network, [1.0, 2, 10, 20])
    taken = batch.now.decision.action["action"]
    [q] = group.q(group.critic.network, batch, batch.now.view, taken)
    own, bonus = taken[..., 0], torch.tensor([10, 20])
    torch.testing.assert_close(q, own + 2 * own.flip(-1) + bonus)
    assert policy_gradient(group, batch).item() == pytest.approx(-slope)
    partners = 2 * own.mean() * own_q  # as replayed, or as the policy now acts
    torch.testing.assert_close(group.policy_losses(batch)["actor"], -15 - partners)


@pytest.mark.parametrize(
    ("overrides", "is_specific"),
    [
        (["task=vmas/navigation", "task.n_agents=8"], True),
        (["task=vmas/navigation", "task.n_agents=9"], False),
        (
            ["task=vmas/navigation", "task.n_agents=9", "experiment.agent_specific_critics=true"],
            True,
        ),
        (["task=pettingzoo/simple_spread"], False),
        ([*game("Cue"), "algorithm=isac"], False),
        ([*game("Cue"), "algorithm=mappo"], False),
    ],
)
def test_which_critics_are(overrides, is_specific):
    [group] = make_trainer("algorithm=masac", *overrides).algorithms.values()
    assert group.networks[-1].is_agent_specific == is_specific
