import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torchrl.modules import IndependentNormal, ProbabilisticActor, TanhNormal
from torchrl.objectives import ClipPPOLoss

from marltui.learner.algorithms.ppo import Minibatch
from marltui.learner.experience import Experience
from marltui.learner.tensors import take
from tests.learner.support import collect, make_trainer


def batch_of(trainer):
    rows, grid = collect(trainer).experience["adversary"]
    rows = take(rows, grid.flatten())
    noise = torch.randn(3, *rows.reward.shape)
    # An older policy's log-probs, so that some ratios are clipped.
    decision = rows.decision._replace(log_prob=rows.decision.log_prob + 0.3 * noise[0])
    return Minibatch(rows.view, decision, advantage=noise[1], value_target=noise[2])


def torchrl_losses(ppo, batch, distribution):
    def module(name, output):
        network = ppo.modules[name].network
        return TensorDictModule(lambda x: network({"observation": x}), ["observation"], [output])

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
        "advantage": batch.advantage[..., None],
        "value_target": batch.value_target[..., None],
    }
    terms = loss(TensorDict(data, batch.advantage.shape))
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
    trainer = make_trainer(*overrides, "algorithm.entropy_coef=0.1", "algorithm.critic_coef=0.5")
    ppo, batch = trainer.groups["adversary"], batch_of(trainer)
    weights = [weight for module in ppo.modules.values() for weight in module.weights]
    results = []
    for compute in (lambda: ppo.losses(batch), lambda: torchrl_losses(ppo, batch, distribution)):
        torch.manual_seed(0)  # the squashed Gaussian's entropy is sampled
        losses = compute()
        results.append((losses, torch.autograd.grad(sum(losses.values()), weights)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("terminated", "target"), [(False, 19.0), (True, 1.0)])
def test_only_a_termination_drops_the_last_value(terminated, target):
    trainer = make_trainer("experiment.gamma=0.9", "task.max_steps=1")
    rows, grid = collect(trainer, steps=2).experience["adversary"]
    assert not rows.terminated.any()
    rows = rows._replace(reward=rows.reward * 0 + 1, terminated=rows.terminated | terminated)
    values = torch.where(rows.is_step, 5.0, 20.0)[:, None].expand_as(rows.reward)
    _, targets = trainer.groups["adversary"].advantages(Experience(rows, grid), values)
    torch.testing.assert_close(targets[grid], torch.full((4, 2, 3), target))


@pytest.mark.parametrize(("algorithm", "sees_partners"), [("mappo", True), ("ippo", False)])
def test_only_a_centralised_critic_sees_an_agents_partners(algorithm, sees_partners):
    trainer = make_trainer(f"algorithm={algorithm}")
    ppo, view = trainer.groups["adversary"], batch_of(trainer).view
    before = ppo.value(view)[:, 0]
    view.observation["observation"][:, 1] += 1
    assert torch.equal(ppo.value(view)[:, 0], before) != sees_partners


def test_an_action_of_the_wrong_shape_is_refused_rather_than_broadcast():
    trainer = make_trainer("experiment.prefer_continuous_actions=false")
    ppo, batch = trainer.groups["agent"], collect(trainer).experience["agent"].rows
    with pytest.raises(ValueError, match="should be"):
        ppo.distribution(batch.view).log_prob(
            {"action": batch.decision.action["action"][..., None]}
        )
