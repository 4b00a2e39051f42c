import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torchrl.modules import IndependentNormal, ProbabilisticActor, TanhNormal
from torchrl.objectives import ClipPPOLoss

from marltui.learner.algorithms.ppo import standardised
from marltui.learner.algorithms.value_scale import ValueScale
from marltui.learner.data.experience import Experience
from tests.learner.support import (
    collect,
    iterate,
    make_trainer,
    minibatch,
    saved_and_loaded,
    steps_of,
    weights_of,
    with_gradients,
)
from tests.support import game


def batch_of(trainer):
    rows = steps_of(trainer, "adversary")
    noise = torch.randn(3, *rows.reward.shape)
    # An older policy's log-probs, so that some ratios are clipped.
    decision = rows.decision._replace(log_prob=rows.decision.log_prob + 0.3 * noise[0])
    return rows._replace(decision=decision), noise[1], noise[2]


def torchrl_losses(ppo, distribution, batch, advantage, value_target):
    def module(name, output):
        network = ppo.modules[name].network
        return TensorDictModule(lambda _: network(batch.view), ["observation"], [output])

    steps, keys = [module("policy", "logits")], ["logits"]
    if distribution is not torch.distributions.Categorical:
        keys = ["loc", "scale"]
        steps.append(TensorDictModule(NormalParamExtractor(), ["logits"], keys))
    actor = ProbabilisticActor(
        TensorDictSequential(*steps), keys, distribution_class=distribution, return_log_prob=True
    )
    loss = ClipPPOLoss(
        actor,
        module("critic", "state_value"),
        entropy_coeff=0.1,
        critic_coeff=0.5,
        loss_critic_type="l2",
        functional=False,
    )
    data = {
        "observation": batch.view.observation["observation"],
        "action": batch.decision.action["action"],
        "action_log_prob": batch.decision.log_prob,
        "advantage": advantage[..., None],
        "value_target": value_target[..., None],
    }
    terms = loss(TensorDict(data, advantage.shape))
    return {name: terms[f"loss_{name}"] for name in ("objective", "entropy", "critic")}


@pytest.mark.parametrize(
    ("overrides", "distribution"),
    [
        (["algorithm=mappo"], TanhNormal),
        (["algorithm=ippo", "algorithm.use_tanh_normal=false"], IndependentNormal),
        (
            ["experiment.prefer_continuous_actions=false", "experiment.share_policy_params=false"],
            torch.distributions.Categorical,
        ),
    ],
)
def test_the_losses_equal_torchrls_in_value_and_gradient(overrides, distribution):
    given = ["algorithm.entropy_coef=0.1", "algorithm.critic_coef=0.5"]
    trainer = make_trainer(*overrides, *given, "algorithm.scale_mapping=biased_softplus_1.0")
    ppo, batch = trainer.algorithms["adversary"], batch_of(trainer)
    results = []
    for compute in (
        lambda: ppo.losses(minibatch(*batch)),
        lambda: torchrl_losses(ppo, distribution, *batch),
    ):
        torch.manual_seed(0)  # the squashed Gaussian's entropy is sampled
        results.append(with_gradients(compute(), weights_of(ppo)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("terminated", "target"), [(False, 19.0), (True, 1.0)])
def test_only_a_termination_drops_the_last_value(terminated, target):
    trainer = make_trainer("experiment.gamma=0.9", "task.max_steps=1")
    rows, grid = collect(trainer, steps=2).experience["adversary"]
    assert not rows.terminated.any()
    rows = rows._replace(reward=rows.reward * 0 + 1, terminated=rows.terminated | terminated)
    values = torch.where(rows.is_step, 5.0, 20.0)[:, None].expand_as(rows.reward)
    targets = values + trainer.algorithms["adversary"].advantages(
        Experience(rows, grid), values, 0.9
    )
    torch.testing.assert_close(targets[grid], torch.full((4, 2, 3), target))


@pytest.mark.parametrize(("algorithm", "sees_partners"), [("mappo", True), ("ippo", False)])
def test_only_a_centralised_critic_sees_an_agents_partners(algorithm, sees_partners):
    trainer = make_trainer(f"algorithm={algorithm}")
    ppo, batch = trainer.algorithms["adversary"], steps_of(trainer, "adversary")
    before = ppo.value(batch)[..., 0]
    batch.view.observation["observation"][:, :, 1] += 1
    assert torch.equal(ppo.value(batch)[..., 0], before) != sees_partners


def test_the_joint_ratio_is_clipped_rather_than_each_heads():
    trainer = make_trainer(*game("Everything"), "task.kwargs.actions=multi")
    ppo, batch = trainer.algorithms["agent"], steps_of(trainer, "agent")
    older = batch.decision.log_prob - 2 * math.log(1.15)
    batch = batch._replace(decision=batch.decision._replace(log_prob=older))
    losses = ppo.losses(minibatch(batch, torch.ones_like(older), torch.ones_like(older)))
    assert losses["objective"].item() == pytest.approx(-1.2)


@pytest.mark.parametrize(("advantage", "loss"), [(1, -1.2), (-1, math.exp(20))])
def test_a_ratio_too_large_for_a_float_gives_no_gradient_rather_than_a_nan(advantage, loss):
    trainer = make_trainer()
    ppo, batch = trainer.algorithms["adversary"], steps_of(trainer, "adversary")
    older = batch.decision.log_prob - 100
    batch = batch._replace(decision=batch.decision._replace(log_prob=older))
    losses = ppo.policy_losses(minibatch(batch, torch.full_like(older, advantage), older))
    assert losses["objective"].item() == pytest.approx(loss)
    gradients = torch.autograd.grad(losses["objective"], list(ppo.policy.network.parameters()))
    assert not any(each.any() for each in gradients)


def test_advantages_are_normalised_for_each_agent():
    advantage = torch.tensor([[100.0, 0], [200, -1], [9999, 9999]])[:, None]
    live = torch.tensor([[True, True], [True, True], [False, False]])[:, None]
    expected = torch.tensor([[-1.0, 1], [1, -1]])
    torch.testing.assert_close(standardised(advantage, live)[:2, 0], expected)


@pytest.mark.parametrize("actions", ["five", "dict", "tuple"])
def test_with_several_heads_the_first_ratio_is_1_and_each_head_gets_a_gradient(actions):
    trainer = make_trainer(*game("Everything"), f"task.kwargs.actions={actions}")
    ppo, batch = trainer.algorithms["agent"], steps_of(trainer, "agent")
    log_prob = ppo.distribution(batch).log_prob(batch.decision.action)
    assert log_prob.shape == (16, 1, 3)
    torch.testing.assert_close((log_prob - batch.decision.log_prob).exp(), torch.ones(16, 1, 3))

    ppo.losses(minibatch(batch, batch.reward, batch.reward))["objective"].backward()
    assert ppo.policy.weights[-1].grad.all()  # the last layer's bias: one for each output


@pytest.mark.parametrize(
    ("values", "outputs"),
    [
        ([0.1, 0.3], [0.1, 0.3]),
        ([-10.0, 30.0], [-0.125, 0.375]),
        ([-110.0, -90.0], [-0.5, 0.0]),
        ([math.inf, 1.0], [math.inf, 1.0]),
    ],
)
def test_the_scale_shrinks_only_large_values_and_leaves_out_absent_agents(values, outputs):
    scale, values = ValueScale(torch.device("cpu")), torch.tensor(values)
    for _ in range(60):
        scale.follow(torch.tensor([*values, 999]), torch.tensor([True, True, False]))
    torch.testing.assert_close(scale.outputs(values), torch.tensor(outputs))
    torch.testing.assert_close(scale.values(torch.tensor(outputs)), values)


@pytest.mark.parametrize("scaled", [True, False])
def test_a_large_reward_gives_small_targets_if_values_are_scaled(scaled):
    trainer = make_trainer(*game("Rich"), f"experiment.on_policy_scale_values={scaled}")
    iterate(trainer, 30)
    ppo = trainer.algorithms["agent"]
    experience = collect(trainer).experience["agent"]
    with torch.no_grad():
        targets = ppo.prepare(experience)["value_target"][experience.rows.live]
    assert ppo.scale.values(targets).mean() == pytest.approx(100, abs=1)
    assert targets.abs().max() < 3 if scaled else targets.equal(ppo.scale.values(targets))


def test_a_checkpoint_keeps_the_scale(tmp_path):
    trainer, resumed = make_trainer(*game("Rich")), make_trainer(*game("Rich"))
    iterate(trainer)
    resumed.load_state_dict(saved_and_loaded(trainer, tmp_path))
    assert resumed.algorithms["agent"].scale.values(torch.zeros(())) == pytest.approx(0.3 * 99.75)
