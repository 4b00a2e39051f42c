import copy
import math

import pytest
import torch

from marltui.learner.data.experience import Experience
from tests.learner.algorithms.test_games import greedy_return
from tests.learner.support import (
    assert_identical,
    collect,
    iterate,
    make_trainer,
    saved_and_loaded,
    share,
)
from tests.support import NO_IDS, game

UNSHARED = ["algorithm=happo"]
SHARED = [*UNSHARED, "experiment.share_policy_params=true"]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def test_the_sequential_update_by_hand():
    """Two agents toss fair coins, and have seen (0, 0) earn 2 and (1, 0) earn -1.

    A policy is two logits. Adam's first step moves each by the learning rate against its gradient.
    """
    lr = 0.05
    trainer = make_trainer(
        *UNSHARED,
        *game("Game"),
        NO_IDS,
        "model.num_cells=[]",
        f"experiment.lr={lr}",
        "experiment.adam_eps=1e-12",
        "algorithm.normalize_advantage=false",
        "algorithm.entropy_coef=0",
        "experiment.normalize_observations=false",
        "experiment.on_policy_n_minibatch_iters=1",
    )
    happo = trainer.algorithms["agent"]
    weight, bias = happo.policy.weights
    weight.data.zero_(), bias.data.zero_()
    rows, grid = collect(trainer, steps=1).experience["agent"]
    steps = grid.flatten()
    rows.view.observation["observation"].zero_()  # so that only the biases matter
    rows.decision.action["action"][steps] = torch.tensor([[0, 0], [1, 0], [0, 0], [1, 0]])
    advantage = torch.zeros_like(rows.reward)
    advantage[steps] = torch.tensor([2.0, -1, 2, -1])[:, None]

    # Both come to prefer action 0, which makes it this much more likely, and action 1 this much.
    up, down = sigmoid(2 * lr) / 0.5, sigmoid(-2 * lr) / 0.5
    expected = {
        (0, 1): [-(2 - 1) / 2, -(2 * up - 1 * down) / 2],
        (1, 0): [-(2 - 1) / 2, -(2 * up - 1 * up) / 2],
    }
    untrained, seen = copy.deepcopy(happo.policy.state_dict()), set()
    for seed in range(10):
        torch.manual_seed(seed)
        happo.policy.load_state_dict(untrained)
        happo.updater.log.clear()
        happo.train(rows, {"advantage": advantage, "value_target": advantage})
        *turns, last = happo.updater.log
        seen.add(order := tuple(turn.objective.agents[0] for turn in turns))
        objectives = [turn.report.losses["objective"].item() for turn in turns]
        assert objectives == pytest.approx(expected[order], abs=1e-6)
        torch.testing.assert_close(bias.detach(), torch.tensor([[lr, -lr], [lr, -lr]]))
        assert list(last.report.losses) == ["critic"]
    assert seen == expected.keys()


def test_each_agent_steps_as_it_would_with_an_adam_of_its_own():
    trainer = make_trainer(*UNSHARED, "experiment.clip_grad_val=null")
    policy, experiment = trainer.algorithms["adversary"].policy, trainer.experiment
    alone = [[w[agent].detach().clone() for w in policy.weights] for agent in range(3)]
    adams = [torch.optim.Adam(own, experiment.lr, eps=experiment.adam_eps) for own in alone]
    for agent in (0, 0, 2, 0, 1, 2):
        for stack, own in zip(policy.weights, alone[agent], strict=True):
            stack.grad = torch.randn_like(stack)
            own.grad = stack.grad[agent].clone()
        policy.step(policy.gradient_norms(), torch.tensor(False), [agent])
        adams[agent].step()
    expected = [torch.stack(parts) for parts in zip(*alone, strict=True)]
    torch.testing.assert_close([w.detach() for w in policy.weights], expected, rtol=0, atol=1e-7)


def test_the_advantage_is_the_teams():
    trainer = make_trainer(*UNSHARED, *game("Game"), "experiment.on_policy_scale_values=false")
    rows, grid = collect(trainer, steps=1).experience["agent"]
    rows.reward[grid] = torch.tensor([4.0, 0.0])
    extras = trainer.algorithms["agent"].prepare(Experience(rows, grid))
    torch.testing.assert_close(extras["value_target"][grid], torch.full((4, 1, 2), 2.0))


def test_it_resumes_exactly_across_switches_and_captures(tmp_path):
    unbroken = make_trainer("algorithm=happo")
    for sharing in (False, True, False):
        iterate(unbroken, 2)
        share(unbroken, sharing)
    iterate(unbroken, 3)
    assert any(unbroken.algorithms["adversary"].updater.run_step.captures.values())
    state = saved_and_loaded(unbroken, tmp_path)
    expected = iterate(unbroken, 2)
    resumed = make_trainer("algorithm=happo")
    resumed.load_state_dict(state)
    assert iterate(resumed, 2) == expected
    assert_identical(*(x.algorithms["adversary"].policy.weights for x in (resumed, unbroken)))


def test_it_solves_the_game_that_sharing_cant():
    """From Kuba et al.: the team earns 1 only if half of it plays 0 and the other half 1."""
    assert greedy_return([*UNSHARED, *game("Halves")], 10) == 1
    assert greedy_return([*SHARED, *game("Halves"), NO_IDS], 3) == 0
