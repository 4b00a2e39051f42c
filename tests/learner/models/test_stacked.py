import pytest
import torch
from torch import nn

from marltui.learner.models.stacked import Stacked, repartitioned
from tests.learner.support import assert_identical


def make(blocks):
    torch.manual_seed(0)
    return Stacked(lambda: nn.Linear(3, 2), blocks)


@pytest.mark.parametrize("blocks", [(0, 0, 0), (0, 1, 2), (0, 1, 0)])
def test_each_agent_is_computed_with_its_blocks_weights(blocks):
    network, inputs = make(blocks), torch.randn(5, 3, 3)
    weight, bias = network.module.weight, network.module.bias
    assert len(weight) == len(set(blocks))
    expected = [inputs[:, agent] @ weight[n].T + bias[n] for agent, n in enumerate(blocks)]
    torch.testing.assert_close(network(inputs), torch.stack(expected, 1))


def test_splitting_and_merging_again_gives_the_same_weights():
    shared = make((0, 0, 0))
    again = repartitioned(repartitioned(shared, (0, 1, 2)), (0, 0, 0))
    assert_identical(again.state_dict(), shared.state_dict())


def test_merging_takes_the_mean_over_agents():
    network = make((0, 1, 0))
    first, second = network.module.weight
    merged = repartitioned(network, (0, 0, 0)).module.weight
    torch.testing.assert_close(merged[0], (2 * first + second) / 3)
