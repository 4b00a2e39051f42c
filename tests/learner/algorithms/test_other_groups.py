"""Centralised critics and HAPPO's turns reach across groups."""

import copy

import pytest
import torch

from marltui.learner.algorithms.peers import in_learning_order
from marltui.learner.tensors import leaves
from tests.learner.algorithms.test_by_hand import BOX_CUE, LINEAR, make_linear, policy_gradient
from tests.learner.algorithms.test_games import BRISK
from tests.learner.algorithms.test_happo import sigmoid
from tests.learner.support import (
    assert_identical,
    collect,
    iterate,
    make_trainer,
    saved_and_loaded,
    share,
)
from tests.support import NO_IDS, game

APART = "task.group_map={red:[agent_0],blue:[agent_1]}"
PLAIN = ["experiment.normalize_rewards=false", "experiment.normalize_observations=false"]


def experience_of(trainer, group, steps=4):
    batch = collect(trainer, steps).experience
    return trainer.algorithms[group].peers.added_to(batch[group], batch), batch


def replayed(trainer, group):
    """Every step of a fresh batch, as the group's replay gives them, and the others' rows."""
    algorithm, (experience, batch) = trainer.algorithms[group], experience_of(trainer, group)
    algorithm.observe(experience)
    starts = experience.grid.flatten()
    return algorithm._transitions(1, False, starts, torch.ones(len(starts))), batch, starts


def futures(algorithm, batch):
    algorithm.critic_losses(batch)
    future = algorithm.gauges.take().readings["q_target"][0].values - batch.now.reward
    return {round(x, 5) for x in future[~batch.now.terminated].tolist()}


def test_maddpg_by_hand():
    """Red's Q is 2 for its own action and 8 for blue's, with blue's observation between them."""
    trainer = make_trainer(*LINEAR, *PLAIN, *BOX_CUE, APART, "algorithm=maddpg")
    red, blue = trainer.algorithms.values()
    weights = [2.0, *[0] * blue.spec.observation["observation"][0], 8.0]
    for critic in (red.critic.network, red.critic.target):
        make_linear(critic, weights)
    make_linear(red.policy.network), make_linear(blue.policy.network, bias=9.0)
    make_linear(red.policy.target, bias=torch.tensor(0.5).atanh().item())
    make_linear(blue.policy.target, bias=torch.tensor(-0.25).atanh().item())

    batch, rows, starts = replayed(trainer, "red")
    own, theirs = (rows[x].rows.decision.action["action"][starts] for x in ("red", "blue"))
    [q] = red.q(red.critic.network, batch, batch.now.view, own[:, None])
    torch.testing.assert_close(q, 2 * own + 8 * theirs)
    assert futures(red, batch) == {0.5 * (2 * 0.5 + 8 * -0.25)}
    assert policy_gradient(red, batch).item() == pytest.approx(-2)


def test_matd3s_target_has_the_noise_on_the_other_groups_action_too():
    noise = ["algorithm.target_noise=1e6", "algorithm.target_noise_clip=0.25"]
    trainer = make_trainer(*LINEAR, *PLAIN, *BOX_CUE, APART, "algorithm=matd3", *noise)
    red, blue = trainer.algorithms.values()
    make_linear(blue.policy.target)
    for critic, bias in zip(red.critic.target, (7.0, 3.0), strict=True):
        make_linear(critic, [4.0], bias)
    assert futures(red, replayed(trainer, "red")[0]) == {(3 - 1) / 2, (3 + 1) / 2}


def test_a_discrete_target_action_is_sampled():
    """The target policies take their first choice three times in four, which is worth 4."""
    given = ["algorithm=matd3", "algorithm.q_by_choice=false"]
    trainer = make_trainer(*LINEAR, *PLAIN, *game("Cue"), APART, *given)
    red, blue = trainer.algorithms.values()
    for each in (red, blue):
        make_linear(each.policy.target, bias=torch.tensor([3.0, 1]).log().tolist())
    starts = replayed(trainer, "red")[2].repeat(200)
    batch = red._transitions(1, False, starts, torch.ones(len(starts)))
    own = red.actions.encode(red.action_ahead(batch))
    for action in (own, batch.ahead.others["blue"].instead):
        assert action[..., 0].mean().item() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("overrides", "n_inputs"),
    [
        (["algorithm=mappo"], 3 * (16 + 8) + 14),
        (["algorithm=masac"], 3 * (16 + 8 + 2 + 1) + 14 + 2),
        (["algorithm=masac", "experiment.critics_see_all_groups=false"], 3 * (16 + 8 + 2 + 1)),
        (["algorithm=maddpg", "experiment=base_experiment"], 3 * (16 + 2)),
        (["algorithm=iddpg"], 16 + 8 + 2),
    ],
)
def test_what_the_predators_critic_takes(overrides, n_inputs):
    sizes = "experiment.on_policy_minibatch_size=8", "experiment.off_policy_n_envs_per_worker=2"
    critic = make_trainer(*overrides, *sizes).algorithms["adversary"].critic
    assert critic.weights[0].shape[-1] == n_inputs


def test_mappos_value_depends_on_what_the_other_group_sees():
    trainer = make_trainer("experiment.on_policy_output_init_scale=1")
    mappo, rows = trainer.algorithms["adversary"], experience_of(trainer, "adversary")[0].rows
    before = mappo.for_all_rows(rows, mappo.value)
    rows.view.others["agent"].observation["observation"].add_(1)
    assert (mappo.for_all_rows(rows, mappo.value) != before)[rows.is_step].all()


def test_a_group_that_is_played_for_counts_as_part_of_the_env():
    trainer = make_trainer("algorithm=maddpg", "groups.agent.plays=random")
    other = replayed(trainer, "adversary")[0].ahead.others["agent"]
    assert other.observation["observation"].any()
    assert not other.action.any()
    assert not other.instead.numel()


@pytest.mark.parametrize(
    "theirs",
    [[], ["groups.agent.algorithm=ippo"], ["groups.agent.model=gru"], ["critic_model=gru"]],
)
def test_captures_follow_the_other_groups_policy_and_a_resume_is_exact(theirs, tmp_path):
    given = ["algorithm=matd3", "experiment.off_policy_n_optimizer_steps=34", *theirs]
    unbroken = make_trainer(*given)
    iterate(unbroken, 2)
    share(unbroken, False, "adversary")
    iterate(unbroken)
    state = saved_and_loaded(unbroken, tmp_path)
    (resumed := make_trainer(*given)).load_state_dict(state)
    assert iterate(resumed) == iterate(unbroken)
    assert any(unbroken.algorithms["adversary"].updater.run_step.captures.values())
    assert_identical(*(leaves(x.algorithms["agent"].policy.weights) for x in (resumed, unbroken)))
    assert not unbroken.notices


@pytest.mark.parametrize(("blues_rewards", "cooperate"), [([2.0, -1], True), ([-2.0, 1], False)])
def test_happos_turns_go_on_from_group_to_group_by_hand(blues_rewards, cooperate):
    """As in `test_happo.py`: (0, 0) had an advantage of 2, and (1, 0) of -1. Red goes first."""
    lr = 0.05
    trainer = make_trainer(
        "algorithm=happo",
        *game("Game"),
        APART,
        *PLAIN,
        NO_IDS,
        "model.num_cells=[]",
        f"experiment.lr={lr}",
        "experiment.adam_eps=1e-12",
        "algorithm.normalize_advantage=false",
        "algorithm.entropy_coef=0",
        "experiment.on_policy_n_minibatch_iters=1",
    )
    batch, objectives = collect(trainer, steps=1).experience, []
    for name, actions, rewards in (("red", [0, 1], [2.0, -1]), ("blue", [0, 0], blues_rewards)):
        happo, (rows, grid) = trainer.algorithms[name], copy.deepcopy(batch[name])
        make_linear(happo.policy.network)
        rows.view.observation["observation"].zero_()
        rows.decision.action["action"][grid.flatten(), 0] = torch.tensor(actions * 2)
        rows.decision.log_prob.fill_(torch.tensor(0.5).log())
        rows.reward[grid.flatten(), 0] = torch.tensor(rewards * 2)
        advantage = torch.zeros_like(rows.reward)
        advantage[grid.flatten(), 0] = torch.tensor([2.0, -1] * 2)
        happo.train(rows, {"advantage": advantage, "value_target": advantage})
        objectives.append(happo.updater.log[0].report.losses["objective"].item())
    up, down = (sigmoid(2 * lr) / 0.5, sigmoid(-2 * lr) / 0.5) if cooperate else (1, 1)
    assert objectives == pytest.approx([-(2 - 1) / 2, -(2 * up - down) / 2], abs=1e-6)


def test_happos_groups_come_in_a_random_order_and_each_iteration_starts_afresh():
    trainer = make_trainer(*BRISK, "algorithm=happo", *game("Game"), APART, *PLAIN)
    orders = {tuple(in_learning_order(trainer.algorithms, ["red", "blue"])) for _ in range(30)}
    assert orders == {("red", "blue"), ("blue", "red")}
    iterate(trainer)
    blue, rows = trainer.algorithms["blue"].peers, collect(trainer, 8).experience["blue"].rows
    assert (blue.ratio_so_far(rows) != 1).any()
    experience_of(trainer, "red")
    assert (blue.ratio_so_far(rows) == 1).all()
