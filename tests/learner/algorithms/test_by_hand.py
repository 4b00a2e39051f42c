"""MADDPG's variants, MATD3, QPLEX and MAT, with weights for which the answer is plain."""

import itertools
import math

import pytest
import torch

from marltui.learner.tensors import take
from tests.learner.support import iterate, make_trainer, steps_of, transitions_of
from tests.support import game

LINEAR = ["model.num_cells=[]", "critic_model.num_cells=[]", "experiment.gamma=0.5"]
LINEAR += ["experiment.off_policy_n_steps=1"]
UNSHARED = ["experiment.share_policy_params=false", "algorithm.share_param_critic=false"]
JOINT = "experiment.agent_specific_critics=false"
BOX_CUE = [*game("Cue"), "task.kwargs.actions=box"]


def prepared(*overrides):
    trainer = make_trainer(*LINEAR, *overrides)
    return trainer.algorithms["agent"], transitions_of(trainer, "agent")


@torch.no_grad()
def make_linear(network, last_weights=(), bias=0.0):
    """Its first inputs, which are the observations, count for nothing."""
    weight, own_bias = network.parameters()
    weight.zero_()
    if last_weights:
        given = torch.tensor(last_weights)
        weight[..., -given.shape[-1] :] = given
    own_bias.copy_(torch.tensor(bias))


def policy_gradient(group, batch):
    return torch.autograd.grad(group.policy_losses(batch)["actor"], group.policy.weights[1])[0]


@pytest.mark.parametrize(("own_q", "slopes"), [(False, [1 + 4, 2 + 8]), (True, [1, 8])])
def test_whose_q_an_actor_climbs(own_q, slopes):
    """Q₀ = a₀ + 2a₁, and Q₁ = 4a₀ + 8a₁."""
    group, batch = prepared(
        "algorithm=maddpg", *BOX_CUE, *UNSHARED, JOINT, f"algorithm.own_q={own_q}"
    )
    make_linear(group.policy.network)
    make_linear(group.critic.network, [[[1.0, 2]], [[4.0, 8]]])
    assert policy_gradient(group, batch).flatten().tolist() == [-x / 2 for x in slopes]


def test_gumbel_softmax_gives_the_critic_one_hots_and_the_logits_a_gradient():
    """Q is 4 for the first choice. The slope p(1 - p) has a mean of 1/6, as p is uniform."""
    group, batch = prepared("algorithm=iddpg", *game("Cue"), "algorithm.q_by_choice=false")
    make_linear(group.policy.network)
    make_linear(group.critic.network, [4.0, 0])
    one = take(batch, slice(1))
    assert {round(group.policy_losses(one)["actor"].item(), 5) for _ in range(40)} == {0, -2, -4}
    many = take(batch, torch.arange(16).repeat(500))
    assert policy_gradient(group, many)[0].tolist() == pytest.approx([-4 / 6, 4 / 6], abs=0.01)


def test_with_q_by_choice_the_one_hot_picks_among_the_critics_outputs():
    """Q is 4 for one's own first choice, and 10 more for the partner's first."""
    given = ["algorithm.q_by_choice=true", "algorithm.own_q=true", JOINT]
    group, batch = prepared("algorithm=maddpg", *game("Cue"), *given)
    make_linear(group.policy.network)
    make_linear(group.critic.network, [[10.0, 0, 10, 0]], [4.0, 0] * 2)
    first = (batch.now.decision.action["action"] == 0).float()
    taken = group.actions.encode(batch.now.decision.action)
    [q] = group.q(group.critic.network, batch, batch.now.view, taken)
    assert q.tolist() == (4 * first + 10 * first.flip(-1)).tolist()
    many = take(batch, torch.arange(16).repeat(500))
    assert policy_gradient(group, many)[0].tolist() == pytest.approx([-4 / 6, 4 / 6], abs=0.01)


def test_matd3s_target_is_the_lower_critic_on_the_target_policys_action_with_clipped_noise():
    given = ["algorithm.target_noise=1e6", "algorithm.target_noise_clip=0.25"]
    group, batch = prepared("algorithm=matd3", *BOX_CUE, *given)
    make_linear(group.policy.network, bias=9.0)
    make_linear(group.policy.target)
    for critic, bias in zip(group.critic.target, (7.0, 3.0), strict=True):
        make_linear(critic, [4.0, 0, 0, 0], bias)  # two actions, and two places
    group.critic_losses(batch)
    future = group.gauges.take().readings["q_target"][0].values - batch.now.reward
    assert not future[batch.now.terminated].any()
    assert {round(x, 5) for x in future[~batch.now.terminated].tolist()} == {
        (3 - 1) / 2,
        (3 + 1) / 2,
    }


def test_matd3s_policy_steps_half_as_often():
    trainer = make_trainer("algorithm=matd3", *BOX_CUE)
    iterate(trainer, 3)
    modules = trainer.algorithms["agent"].modules.values()
    assert [x.optimizer.state[x.weights[0]]["step"] for x in modules] == [3, 6]


def test_qplexs_mix():
    """w = (¾, 1¼), b = 5 and λ = 4 heads × 6 × ½ × ½. Each agent's values are 1 and -1."""
    group, batch = prepared("algorithm=qplex", "algorithm.advantage_scale=1", *game("Cue"))
    make_linear(group.policy.network, bias=[1.0, -1])
    mixer = group.mixer.network
    biases = {
        "weights": [0, math.log(3)],
        "bias": 5.0,
        "keys": -6.0,
        "by_agent": 0.0,
        "by_action": 0.0,
    }
    for name, bias in biases.items():
        make_linear(getattr(mixer, name)[-1], bias=bias)
    totals = {}
    for joint in itertools.product(range(2), repeat=2):
        batch.now.decision.action["action"][:] = torch.tensor(joint)
        totals[joint] = group.mix(group.q_taken(batch), batch.now.view, False)[0].item()
    expected = {(0, 0): 7, (1, 0): 7 - 0.75 * 6 * 2, (0, 1): 7 - 1.25 * 6 * 2, (1, 1): -17}
    assert totals == pytest.approx(expected, abs=1e-5)


def test_qplexs_advantages_give_the_states_weights_no_gradient():
    """The total's slope in an agent's w is its Q alone, whatever λ adds for its advantage."""
    group, batch = prepared("algorithm=qplex", "algorithm.advantage_scale=1", *game("Cue"))
    make_linear(group.policy.network, bias=[1.0, -1])
    mixer = group.mixer.network
    for name, bias in {
        "weights": [0, math.log(3)],
        "keys": -6.0,
        "by_agent": 0.0,
        "by_action": 0.0,
    }.items():
        make_linear(getattr(mixer, name)[-1], bias=bias)
    batch.now.decision.action["action"][:] = torch.tensor([0, 1])
    _, total = group.team_q(batch)
    torch.testing.assert_close(total, group.mix(group.q_taken(batch), batch.now.view, False))
    [slopes] = torch.autograd.grad(total[0].sum(), mixer.weights[-1].bias)
    # With the softmax p = (¼, ¾), a slope is p (Q - Σ pQ).
    assert slopes.tolist() == pytest.approx([0.25 * (1 + 0.5), 0.75 * (-1 + 0.5)])


def test_qplex_gives_every_agent_a_share_of_the_teams_value():
    group, batch = prepared("algorithm=qplex", *game("Cue"))
    make_linear(group.mixer.network.weights[-1], bias=[-99.0, 99])
    assert group.mixer.network.shares(group.state(batch.now.view))[0, 0].tolist() == [0.5, 1.5]


def mat_on_three_agents():
    given = ["algorithm=mat", "algorithm.width=8", "experiment.on_policy_output_init_scale=3"]
    trainer = make_trainer(*given, "experiment.prefer_continuous_actions=false")
    return trainer.algorithms["adversary"], steps_of(trainer, "adversary")


def test_mats_attention():
    """Keys that are all alike give the mean of the values that are visible."""
    attention = mat_on_three_agents()[0].transformer.network.encoder[0].attention
    with torch.no_grad():
        attention.key.weight.zero_()
        for layer in (attention.value, attention.out):
            layer.weight.copy_(torch.eye(8))
            layer.bias.zero_()
    own, others = torch.randn(2, 3, 8)
    means = others.cumsum(0) / torch.tensor([[1], [2], [3]])
    attended = attention(own, others, torch.ones(3, 3).tril().bool())
    torch.testing.assert_close(attended, torch.nn.functional.layer_norm(own + means, [8]))


def test_mats_joint_policy_is_a_distribution_and_the_one_that_acted():
    group, rows = mat_on_three_agents()
    taken = group.distribution(rows).log_prob(rows.decision.action)
    torch.testing.assert_close(taken, rows.decision.log_prob)

    every = torch.cartesian_prod(*[torch.arange(9)] * 3)[:, None]
    rows = take(rows, torch.zeros(len(every), dtype=torch.long))
    rows.decision.action["action"] = every
    each = group.distribution(rows).log_prob({"action": every}).view(9, 9, 9, 3)
    assert each.sum(-1).exp().sum().item() == pytest.approx(1)
    assert each[0, :, :, 0].std() < 1e-6  # the first agent doesn't see the later ones' actions
    assert each[0, :, 0, 2].std() > 1e-3  # and the last sees the earlier ones'
