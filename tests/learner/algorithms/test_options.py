"""The options that published baselines have, each on a case that can be worked out by hand."""

import math

import pytest
import torch

from marltui.config.commands import Set
from marltui.learner.algorithms.off_policy import Onward
from marltui.learner.tensors import take
from tests.learner.combinations import SUPPORTED, make
from tests.learner.support import (
    assert_identical,
    change,
    collect,
    iterate,
    make_trainer,
    minibatch,
    saved_and_loaded,
    share,
    steps_of,
    transitions_of,
)
from tests.support import game

GRU = ["=gru", ".hidden_size=8", ".mlp_num_cells=[8]"]
RECURRENT = [part + setting for part in ("model", "critic_model") for setting in GRU]
EVERY_OPTION = {
    **dict.fromkeys(["observe_agent_id", "observe_last_action", "team_reward"], True),
    **dict.fromkeys(["normalize_observations", "normalize_rewards", "orthogonal_init"], True),
    "frame_stack": 2,
    "critic_lr": 3e-3,
    "off_policy_n_steps": 2,
    "off_policy_lambda": 0.5,
    "off_policy_burn_in": 2,
    "off_policy_train_batch_size": 6,
}
OWN_OPTIONS = {
    "mappo": {"clip_value": 0.2},
    "mat": {"width": 8, "n_heads": 2},
    "maddpg": {"q_by_choice": True, "own_q": True},
    "matd3": {},
    "masac": {"alpha_lr": 0.1, "coupled_discrete_values": False},
    "qmix": {"double_q": True, "boltzmann": True, "hypernet_embed_dim": 8},
    "qplex": {},
}


def group_of(*overrides, name="agent"):
    trainer = make_trainer(*overrides)
    return trainer, trainer.algorithms[name]


@pytest.mark.parametrize("model", [[], RECURRENT], ids=["mlp", "gru"])
@pytest.mark.parametrize("algorithm", OWN_OPTIONS)
def test_with_every_option_a_switched_run_resumes_exactly(algorithm, model, tmp_path):
    overrides = [f"algorithm={algorithm}", "task=vmas/navigation", *model]
    overrides += [f"experiment.{key}={x}" for key, x in EVERY_OPTION.items()]
    overrides += [f"algorithm.{key}={x}" for key, x in OWN_OPTIONS[algorithm].items()]
    overrides += [f"experiment.prefer_continuous_actions={algorithm != 'maddpg'}"]
    iterate(trainer := make_trainer(*overrides))
    share(trainer, False)
    iterate(trainer, 2)
    state = saved_and_loaded(trainer, tmp_path)
    expected = iterate(trainer, 3)  # by when its steps are captured
    (resumed := make_trainer(*overrides)).load_state_dict(state)
    assert iterate(resumed, 3) == expected
    assert trainer.notices == []


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("algorithm", OWN_OPTIONS)
def test_every_option_with_pixels_sets_and_agents_who_come_and_go(algorithm, has_state):
    model, actions = "gru" if has_state else "cnn-lstm", SUPPORTED[algorithm][-1]
    options = OWN_OPTIONS[algorithm]
    rows = iterate(make(algorithm, model, actions, False, has_state, EVERY_OPTION, **options), 2)
    assert all(map(math.isfinite, rows[-1].values()))
    assert rows[-1]["update_ratio/agent/policy"] > 0


@pytest.mark.parametrize(
    ("lmbda", "terminated", "live", "expected"),
    [
        (1, [0, 0, 0], [1, 1, 1], 1 + 2 / 2 + 4 / 4 + 64 / 8),
        (0, [0, 0, 0], [1, 1, 1], 1 + 16 / 2),
        (0.5, [0, 0, 0], [1, 1, 1], 1 + (16 + 2 + (32 + 4 + 64 / 2) / 4) / 4),
        (1, [0, 1, 0], [1, 1, 0], 1 + 2 / 2),
        (1, [0, 0, 0], [1, 1, 0], 1 + 2 / 2 + 32 / 4),  # a time limit
    ],
)
def test_a_target_of_three_steps(lmbda, terminated, live, expected):
    given = ["experiment.off_policy_n_steps=3", f"experiment.off_policy_lambda={lmbda}"]
    _, group = group_of("algorithm=iql", *game("Count"), "experiment.gamma=0.5", *given)
    reward, values, *flags = (
        torch.tensor(x)[None, :, None] for x in ([1.0, 2, 4], [16.0, 32, 64], terminated, live)
    )
    steps = Onward({}, reward, *(flag.bool() for flag in flags))
    assert group.returns(steps, values).tolist() == [[[expected]]]


@pytest.mark.parametrize(("algorithm", "weights"), [("iql", [1, 10]), ("vdn", [5.5])])
@pytest.mark.parametrize("model", [[], RECURRENT], ids=["mlp", "gru"])
def test_with_enough_steps_a_target_is_the_rest_of_the_episode(algorithm, weights, model):
    given = ["experiment.off_policy_n_steps=4", "experiment.gamma=1", "experiment.capture=false"]
    given += ["experiment.off_policy_lambda=1", "experiment.normalize_rewards=false"]
    trainer, group = group_of(f"algorithm={algorithm}", *game("Count"), *model, *given)
    seen = []
    group.log_q = lambda batch, q, target, **_: seen.append((batch, target))
    iterate(trainer)
    for batch, target in seen:
        step, live = batch.now.view.observation["observation"][:, :, 0], batch.live[..., 0]
        rest = 10 - step * (step - 1) / 2
        torch.testing.assert_close(target[live], (rest * torch.tensor(weights))[live])


def test_burn_in_takes_the_steps_before_a_sample_and_no_loss_counts_them():
    given = ["experiment.off_policy_burn_in=2", "experiment.off_policy_sequence_length=1"]
    trainer, group = group_of("algorithm=iql", *game("Count"), *RECURRENT, *given)
    group.observe(collect(trainer).experience["agent"])
    batch = group._transitions(1, True, torch.tensor([5, 6, 7, 8]), torch.ones(4))
    steps = batch.now.view.observation["observation"][:, :, 0, 0]
    assert steps.tolist() == [[1, 2, 3], [1, 2, 3], [1, 2, 3], [2, 3, 4]]
    assert batch.live[..., 0].int().tolist() == [[1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 0, 1]]


def test_a_recurrent_critic_values_a_new_action_after_the_replayed_ones():
    trainer, group = group_of("algorithm=maddpg", *RECURRENT, name="adversary")
    batch = transitions_of(trainer, "adversary")
    view, taken = batch.now.view, batch.now.decision.action["action"]
    new = torch.randn_like(taken)
    values = group.q(group.critic.network, batch, view, new)[0]
    for time in range(3):
        mixed = torch.cat([taken[:, :time], new[:, time:]], 1)
        torch.testing.assert_close(values[:, time], group.critic(view, action=mixed)[:, time, :, 0])
    assert not values.allclose(group.critic(view, action=new)[..., 0])


@pytest.mark.parametrize(("double_q", "expected"), [(False, 5), (True, 3)])
def test_double_q_lets_the_policy_pick_and_the_target_value(double_q, expected):
    given = [f"algorithm.double_q={double_q}", "algorithm.advantage_scale=1"]
    trainer, group = group_of("algorithm=iql", *game("Count"), *given)
    for network, values in ((group.policy.network, [1.0, 0]), (group.policy.target, [3.0, 5])):
        network.scale_outputs(0, torch.tensor(values))
    assert (group.best_ahead(transitions_of(trainer, "agent")) == expected).all()


@pytest.mark.parametrize(
    ("values", "temperature", "expected"),
    [([1.0, 3], 1, 1 / (1 + math.exp(-2))), ([500.0, 0], 2, 1 / (1 + math.e)), ([2.0, 2], 0, 0.5)],
)
def test_boltzmann_explores_by_how_far_apart_the_values_are(values, temperature, expected):
    trainer, group = group_of("algorithm=iql", *game("Count"), "algorithm.boltzmann=true")
    view = take(steps_of(trainer, "agent").view, torch.zeros(5000, dtype=torch.long))
    outputs = torch.tensor(values).expand(*view.alive.shape, -1)
    group.exploration.fill_(temperature)
    second = group.choose(outputs, view, "explore")[0]["action"]
    assert second.float().mean() == pytest.approx(expected, abs=0.02)
    assert (group.choose(outputs, view, "greedy")[0]["action"] == outputs.argmax(-1)).all()


def test_a_deeper_mixer_still_rises_with_each_agents_value():
    trainer, group = group_of("algorithm=qmix", "algorithm.hypernet_embed_dim=8", name="adversary")
    assert group.mixer.network.hyper_w_1[0].out_features == 8
    values = torch.randn(16, 1, 3, requires_grad=True)
    group.mix(values, steps_of(trainer, "adversary").view, False).sum().backward()
    assert (values.grad > 0).all()


def test_orthogonal_weights_for_each_agent():
    given = ["experiment.orthogonal_init=true", "experiment.share_policy_params=false"]
    given += ["model.norm_class=null"]
    _, group = group_of("algorithm=iql", "model.num_cells=[32]", *given, name="adversary")
    first, first_bias, last, last_bias = group.policy.weights
    torch.testing.assert_close(first.mT @ first, 2 * torch.eye(first.shape[-1]).expand(3, -1, -1))
    torch.testing.assert_close(last @ last.mT, torch.eye(9).expand(3, -1, -1))
    assert not first[0].equal(first[1])
    assert not first_bias.any()
    assert not last_bias.any()
    assert_identical(group.policy.target.state_dict(), group.policy.network.state_dict())


@pytest.mark.parametrize(("old", "loss"), [(0.9, 1.0), (0.0, 1.8**2), (1.9, 1.0)])
def test_a_value_that_has_moved_far_towards_its_target_is_clipped(old, loss):
    trainer, group = group_of(*game("Count"), "algorithm.clip_value=0.2")
    group.critic.network.scale_outputs(0, torch.tensor(1.0))
    rows = steps_of(trainer, "agent")
    batch = minibatch(rows, None, torch.full_like(rows.reward, 2))
    batch.extras["value"] = torch.full_like(rows.reward, old)
    assert group.critic_losses(batch)["critic"].item() == pytest.approx(loss)


@pytest.mark.parametrize("algorithm", ["mappo", "mat"])
def test_values_are_preserved_as_their_scale_moves(algorithm):
    trainer, group = group_of(f"algorithm={algorithm}", *game("Count"))
    experience = collect(trainer).experience["agent"]
    rows = take(experience.rows, (slice(None), None))
    before = group.scale.values(group.value(rows))
    with torch.no_grad():
        group.prepare(experience)
    assert group.scale.centre_and_unit.tolist() != [0, 1]
    assert group.scale.values(group.value(rows)).allclose(before, atol=1e-5)


def test_a_shared_critic_gives_each_agent_its_own_value():
    given = ["experiment.gamma=0", "experiment.lr=0.03"]
    trainer, group = group_of(*game("Count"), "task.max_steps=1", *given)
    iterate(trainer, 40)
    values = group.scale.values(group.value(steps_of(trainer, "agent")))
    assert values[0, 0].tolist() == pytest.approx([1, 10], abs=0.5)


def test_a_critic_and_alpha_have_their_own_live_rates():
    given = ["experiment.critic_lr=0.5", "algorithm.alpha_lr=0.25", "experiment.lr=1"]
    given += ["experiment.off_policy_actor_lr_scale=0.1"]
    trainer, group = group_of("algorithm=isac", *given)

    def rates():
        return [module.lr.item() for module in group.modules.values()]

    assert rates() == pytest.approx([0.1, 0.5, 0.25])
    change(trainer, Set(values={"experiment.critic_lr": 2.0}, group="agent"))
    change(trainer, Set(values={"algorithm.alpha_lr": None}))
    assert rates() == pytest.approx([0.1, 2, 1])
    assert trainer.algorithms["adversary"].critic.lr == 0.5


def test_sacs_target_entropy_in_a_narrow_box():
    """No policy there has more than 2 log 0.2 = -3.2."""
    _, group = group_of("algorithm=isac", *game("Narrow"))
    assert group.target_entropy == pytest.approx(-2 + 2 * math.log(0.1))


def test_ddpgs_noise_in_a_narrow_box():
    _, group = group_of("algorithm=iddpg", *game("Narrow"))
    noisy = group.with_noise({"action": torch.zeros(2, 2)}, {"action": torch.full((2, 2), 0.5)})
    assert noisy["action"].flatten().tolist() == pytest.approx([0.05] * 4)


@pytest.mark.parametrize(("continuous", "choices"), [(True, {}), (False, {"action": 9})])
def test_ddpg_takes_the_kind_of_action_that_is_preferred(continuous, choices):
    given = ["algorithm=maddpg", f"experiment.prefer_continuous_actions={continuous}"]
    assert group_of(*given)[1].spec.choices == choices


def test_a_group_trains_with_its_own_algorithms_defaults():
    trainer = make_trainer("groups.agent.algorithm=qmix")
    own, other = (trainer.algorithms[name] for name in ("agent", "adversary"))
    assert (own.settings.double_q, own.experiment.polyak_tau) == (True, 0.02)
    assert (own.policy.lr.item(), other.policy.lr.item()) == pytest.approx((7e-4, 1e-3))
    iterate(trainer)
    assert (own.rewards.moments.count, other.rewards.moments.count) == (16, 0)
