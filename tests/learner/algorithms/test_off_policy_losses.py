"""The off-policy losses, each pinned to TorchRL's in value and gradient."""

import copy

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torchrl import objectives
from torchrl.data import Bounded, Categorical
from torchrl.modules import ProbabilisticActor, QValueModule, TanhNormal, VDNMixer

from marltui.learner.models.mlp import features
from tests.learner.support import iterate, make_trainer, transitions_of, with_gradients

DISCRETE = "experiment.prefer_continuous_actions=false"


class Reference(nn.Module):
    """One of our two-layer networks with its weights, written out for TorchRL to call."""

    def __init__(self, network, finish=lambda outputs: outputs, centralised=False):
        super().__init__()
        self.finish, self.centralised = finish, centralised
        for name, weight in network.named_parameters():
            self.register_parameter(plain(name), nn.Parameter(weight.detach().clone()))

    def forward(self, *inputs):
        if self.centralised:
            inputs = [x.flatten(-2)[..., None, :].expand(-1, -1, 3, -1) for x in inputs]
        hidden = torch.cat(inputs, -1)[..., None]
        hidden = (self.mlp_0_weight @ hidden + self.mlp_0_bias[..., None]).tanh()
        outputs = (self.mlp_2_weight @ hidden)[..., 0] + self.mlp_2_bias
        if self.centralised:  # each agent has an output of its own
            outputs = outputs.diagonal(dim1=-2, dim2=-1)[..., None]
        return self.finish(outputs)


def plain(name):
    return name.rpartition("module.")[2].replace(".", "_")


def prepare(*overrides):
    """A group whose targets lag, and some of its transitions in our form and in TorchRL's."""
    plainly = ["tuned=false", "experiment.lr=1e-2"]  # as TorchRL's losses have no options
    plainly += ["experiment.critics_see_all_groups=false"]
    trainer = make_trainer(*plainly, "experiment.share_policy_params=false", *overrides)
    iterate(trainer)
    group, batch = trainer.algorithms["adversary"], transitions_of(trainer, "adversary")
    batch.now.reward.copy_(torch.randn(batch.now.reward.shape))
    batch.now.terminated[::3] = True
    done = batch.now.terminated[..., None]
    after = {"reward": batch.now.reward[..., None], "done": done, "terminated": done}
    data = {
        "observation": batch.now.view.observation["observation"],
        "action": batch.now.decision.action["action"],
        "next": after | {"observation": batch.ahead.observation["observation"]},
    }
    return group, batch, TensorDict(data, batch.now.reward.shape)


def by_name(parameters, names):
    flat = parameters.flatten_keys("_")
    return [next(x for key, x in flat.items() if key.endswith(plain(name))) for name in names]


def copy_weights(parameters, network, row=...):
    names, weights = zip(*network.named_parameters(), strict=True)
    for theirs, ours in zip(by_name(parameters, names), weights, strict=True):
        theirs.data[row] = ours


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["iddpg", "maddpg"])
def test_ddpg(algorithm):
    ddpg, batch, data = prepare(f"algorithm={algorithm}")
    actor = Reference(ddpg.policy.network, torch.tanh)
    loss = objectives.DDPGLoss(
        TensorDictModule(actor, ["observation"], ["action"]),
        TensorDictModule(
            Reference(ddpg.critic.network, centralised=algorithm == "maddpg"),
            ["observation", "action"],
            ["state_action_value"],
        ),
    )
    loss.make_value_estimator(gamma=0.9)
    objectives.SoftUpdate(loss, tau=0.5)
    copy_weights(loss.target_value_network_params, ddpg.critic.target)
    terms = loss(data)
    theirs = with_gradients(
        {"actor": terms["loss_actor"], "critic": terms["loss_value"]},
        by_name(loss.actor_network_params, ddpg.policy.names)
        + by_name(loss.value_network_params, ddpg.critic.names),
    )
    ours = with_gradients(ddpg.losses(batch), ddpg.policy.weights + ddpg.critic.weights)
    assert_same(ours, theirs)


@pytest.mark.parametrize("overrides", [["algorithm=masac"], ["algorithm=isac", DISCRETE]])
def test_sac(overrides, monkeypatch):
    sac, batch, data = prepare(*overrides)
    noise = torch.randn(16, 1, 3, 2)  # the two draw in different orders
    monkeypatch.setattr("torch.distributions.normal._standard_normal", lambda *_, **__: noise)
    monkeypatch.setattr("marltui.learner.models.distributions.Gaussian._noise", lambda _: noise)
    policy = TensorDictModule(Reference(sac.policy.network), ["observation"], ["logits"])
    critic, alpha = (
        Reference(sac.critic.network[0], centralised=sac.centralised),
        sac.log_alpha.exp().item(),
    )
    if DISCRETE in overrides:
        loss = objectives.DiscreteSACLoss(
            ProbabilisticActor(
                policy, ["logits"], distribution_class=torch.distributions.Categorical
            ),
            TensorDictModule(critic, ["observation"], ["action_value"]),
            action_space="categorical",
            num_actions=9,
            target_entropy_weight=0.2,
            loss_function="l2",
            alpha_init=alpha,
        )
    else:
        gaussian = TensorDictModule(NormalParamExtractor(), ["logits"], ["loc", "scale"])
        loss = objectives.SACLoss(
            ProbabilisticActor(
                TensorDictSequential(policy, gaussian),
                ["loc", "scale"],
                distribution_class=TanhNormal,
            ),
            TensorDictModule(critic, ["observation", "action"], ["state_action_value"]),
            action_spec=Bounded(-1, 1, (2,)),
            loss_function="l2",
            alpha_init=alpha,
        )
    loss.make_value_estimator(gamma=0.9)
    objectives.SoftUpdate(loss, tau=0.5)
    for twin in range(2):
        copy_weights(loss.qvalue_network_params, sac.critic.network[twin], twin)
        copy_weights(loss.target_qvalue_network_params, sac.critic.target[twin], twin)
    terms = loss(data)
    names = [name for name, _ in sac.critic.network[0].named_parameters()]
    critics = by_name(loss.qvalue_network_params, names)
    values, gradients = with_gradients(
        {
            "actor": terms["loss_actor"],
            "critic": terms["loss_qvalue"],
            "alpha": terms["loss_alpha"],
        },
        [loss.log_alpha, *by_name(loss.actor_network_params, sac.policy.names), *critics],
    )
    twins = [both[twin] for twin in range(2) for both in gradients[-len(names) :]]
    weights = [sac.log_alpha, *sac.policy.weights, *sac.critic.weights]
    ours = with_gradients(sac.losses(batch), weights)
    assert_same(ours, (values, (*gradients[: -len(names)], *twins)))


def q_actor(group):
    values = TensorDictModule(Reference(group.policy.network), ["observation"], ["action_value"])
    return TensorDictSequential(
        values, QValueModule(spec=Categorical(9), action_space="categorical")
    )


def test_iql():
    iql, batch, data = prepare("algorithm=iql")
    loss = objectives.DQNLoss(q_actor(iql), action_space="categorical")
    loss.make_value_estimator(gamma=0.9)
    objectives.SoftUpdate(loss, tau=0.5)
    copy_weights(loss.target_value_network_params, iql.policy.target)
    weights = by_name(loss.value_network_params, iql.policy.names)
    theirs = with_gradients({"td": loss(data)["loss"]}, weights)
    assert_same(with_gradients(iql.losses(batch), iql.policy.weights), theirs)


@pytest.mark.parametrize("algorithm", ["vdn", "qmix"])
def test_vdn_and_qmix_whose_state_is_the_groups_observations_joined(algorithm):
    group, batch, data = prepare(f"algorithm={algorithm}")
    for part in (data, data["next"]):
        part.batch_size = part.batch_size[:2]
        part["state"] = features([part["observation"]], n_leading=2)
    for key, reduce in (("reward", torch.mean), ("done", torch.all), ("terminated", torch.all)):
        data["next", key] = reduce(data["next", key], -2)
    own = group.modules.get("mixer")
    mixer = copy.deepcopy(own.network) if own else VDNMixer(3, "cpu")
    inputs = ["chosen_action_value", "state"] if own else ["chosen_action_value"]
    loss = objectives.QMixerLoss(
        q_actor(group), TensorDictModule(mixer, inputs, ["total"]), action_space="categorical"
    )
    loss.set_keys(
        action="action", action_value="action_value", local_value=inputs[0], global_value="total"
    )
    loss.make_value_estimator(gamma=0.9)
    objectives.SoftUpdate(loss, tau=0.5)
    copy_weights(loss.target_local_value_network_params, group.policy.target)
    weights = by_name(loss.local_value_network_params, group.policy.names)
    if own:
        copy_weights(loss.target_mixer_network_params, own.target)
        weights += by_name(loss.mixer_network_params, own.names)
    theirs = with_gradients({"td": loss(data)["loss"]}, weights)
    our_weights = group.policy.weights + (own.weights if own else [])
    assert_same(with_gradients(group.losses(batch), our_weights), theirs)
