import numpy as np
import pytest
import torch

from marltui.learner.envs.actions import ActionSpace, Bounds
from marltui.learner.envs.spec import AgentSpec, Box, Choice, GroupSpec
from marltui.learner.models.distributions import Squashed
from marltui.learner.models.heads import StochasticHeads

N_AGENTS = 3


def space_of(**action):
    own = dict.fromkeys("abc", AgentSpec({}, action))
    return ActionSpace(GroupSpec("g", tuple(own), {}, action, {}, own), torch.device("cpu"))


def distribution_of(space, batch, mask=()):
    heads = StochasticHeads(space, "biased_softplus_1.0", squash=True)
    outputs = torch.zeros(batch, N_AGENTS, heads.n_outputs, requires_grad=True)
    mask = torch.tensor(mask, dtype=torch.bool).expand(batch, N_AGENTS, -1)
    return heads.distribution(outputs, mask), outputs


@pytest.mark.parametrize("batch", [1, N_AGENTS, 64])
def test_five_uniform_heads_give_one_log_prob_an_agent_and_never_broadcast(batch):
    distribution, _ = distribution_of(space_of(**{name: Choice(4) for name in "vwxyz"}), batch)
    action = distribution.sample()
    expected = torch.full((batch, N_AGENTS), -6.931)
    torch.testing.assert_close(distribution.log_prob(action), expected, atol=1e-3, rtol=0)
    for wrong in (action["x"][..., None], action["x"][:, 0], action["x"][:, :1]):
        with pytest.raises(ValueError, match=r"'x' is .* and should be"):
            distribution.log_prob(action | {"x": wrong})


def test_one_allowed_action_has_no_entropy_and_a_finite_gradient():
    distribution, outputs = distribution_of(space_of(x=Choice(3)), 64, mask=[1, 0, 0])
    action = distribution.sample()
    assert not action["x"].any()
    assert not distribution.entropy().any()
    (distribution.entropy() + distribution.log_prob(action)).sum().backward()
    assert outputs.grad.isfinite().all()


def test_a_squashed_action_at_its_bound_has_a_finite_log_prob_and_gradient():
    high = np.ones((N_AGENTS, 2), np.float32)
    distribution, outputs = distribution_of(space_of(x=Box(-high, high)), 4)
    log_prob = distribution.log_prob({"x": torch.tensor([1.0, -1.0]).expand(4, N_AGENTS, 2)})
    log_prob.sum().backward()
    assert log_prob.isfinite().all()
    assert outputs.grad.isfinite().all()


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("mean", "scale"), [(7, 1), (5, 2.5), (9, 2.5), (30, 0.1)])
def test_an_action_at_its_bound_is_as_likely_as_draws_that_end_there(side, mean, scale):
    torch.manual_seed(0)
    box = Bounds(torch.zeros(1), torch.ones(1), bounded=True)
    certain, policy = (
        Squashed(torch.full((20_000, 1), side * float(loc)), torch.tensor([float(width)]), box)
        for loc, width in ((100, 1), (mean, scale))
    )
    at_bound = certain.sample()
    share = ((policy.sample() - at_bound).abs() < 5e-7).float().mean()
    ratio = (policy.log_prob(at_bound) - certain.log_prob(at_bound)).exp()
    assert ratio.mean().item() == pytest.approx(share.item(), abs=0.02)


def test_combinations_of_choices_count_the_same_way_everywhere():
    space = space_of(x=Choice(2), y=Choice(3))
    action = space.from_combination(torch.arange(6))
    assert (action["x"].tolist(), action["y"].tolist()) == ([0, 0, 0, 1, 1, 1], [0, 1, 2] * 2)
    assert space.combination(action).tolist() == list(range(6))

    mask = [0, 1, 1, 0, 1]
    allowed = space.allowed_combinations(torch.tensor(mask, dtype=torch.bool))
    assert allowed.nonzero().flatten().tolist() == [3, 5]
    probs = distribution_of(space, 1, mask)[0].choice_log_probs().exp()
    torch.testing.assert_close(probs[0, 0], allowed / 2)
