import math
from pathlib import Path

import pytest
import torch

from marltui.learner.probes.layers import layer_names
from marltui.runs.history.trend import Trend
from tests.learner.support import assert_identical, iterate, make_trainer, weights_of
from tests.support import game

CARELESS = f"model={Path(__file__).parents[2] / 'games' / 'models.py'}:Careless"


@pytest.mark.parametrize("shared", [True, False])
def test_each_layer_of_a_users_model_is_seen_for_what_it_is(shared):
    [row] = iterate(
        make_trainer(*game("Poisoned"), CARELESS, f"experiment.share_policy_params={shared}")
    )
    layers = {key.removeprefix("layer/agent/policy."): x for key, x in row.items()}
    assert layers["encoder/grad_norm"] == layers["encoder/update_ratio"] == 0
    assert min(layers["head/grad_norm"], layers["head/update_ratio"]) > 0
    assert (layers["encoder/saturated"], layers["dying/dead"]) == (1, 0.75)
    assert layers["extra/unregistered"] == 20
    assert layers["frozen/frozen"] == (20 if shared else 40)


def test_layers_add_up_to_their_module():
    trainer = make_trainer(
        "experiment.on_policy_n_minibatch_iters=1", "experiment.on_policy_minibatch_size=16"
    )
    policy = trainer.algorithms["agent"].policy
    before = [weight.detach().clone() for weight in policy.weights[:2]]
    [row] = iterate(trainer)
    norms = [row[f"layer/agent/policy.mlp.{n}/grad_norm"] for n in (0, 2)]
    assert math.hypot(*norms) == pytest.approx(row["grad_norm/agent/policy"])
    old, new = (
        torch.cat([w.detach().flatten() for w in ws[:2]]) for ws in (before, policy.weights)
    )
    expected = ((new - old).norm() / old.norm()).item()
    assert row["layer/agent/policy.mlp.0/update_ratio"] == pytest.approx(expected, rel=1e-4)


def test_a_policy_that_stands_still_agrees_with_itself():
    trainer = make_trainer(*game("Poisoned"), "experiment.lr=0")
    for weight in trainer.algorithms["agent"].policy.weights:
        weight.data.zero_()
    [row] = iterate(trainer)
    expected = {"first_ratio": 1, "first_ratio_error": 0, "kl": 0, "clip_fraction": 0}
    expected |= dict.fromkeys(("log_prob", "expected_log_prob"), -math.log(2))
    assert {key: row[f"ppo/agent/{key}"] for key in expected} == pytest.approx(expected)
    assert (row["entropy/agent"], row["randomness/agent"]) == pytest.approx((math.log(2), 1))

    # The reward is the action, 0 or 1, and an observation counts the steps.
    mean = row["reward/agent/mean"]
    assert (row["reward/agent/min"], row["reward/agent/max"], 4 * mean) == (
        0,
        1,
        row["return/agent"],
    )
    assert row["reward/agent/std"] == pytest.approx(math.sqrt(mean * (1 - mean)))
    assert 0 <= row["input/agent/observation/min"] < row["input/agent/observation/max"] <= 4
    assert row["episodes"] == 4


def test_a_critic_that_has_learned_explains_the_variance():
    settings = [
        "experiment.lr=2e-2",
        "algorithm.lmbda=1",
        "experiment.on_policy_n_minibatch_iters=8",
    ]
    rows = iterate(make_trainer(*game("Poisoned"), *settings), 8)
    first, last = (row["ppo/agent/explained_variance"] for row in (rows[0], rows[-1]))
    assert first < 0.3 < 0.9 < last


def test_actions_at_their_bounds_and_the_size_of_q():
    one_step = ["experiment.off_policy_n_steps=1", "experiment.normalize_rewards=false"]
    trainer = make_trainer(
        "algorithm=iddpg", "experiment.lr=0", "experiment.exploration_eps_init=0", *one_step
    )
    group = trainer.algorithms["agent"]
    for network in (group.policy.network, group.critic.network, group.critic.target):
        *_, weight, bias = network.parameters()
        weight.data.zero_()
        bias.data[:] = torch.tensor([-20.0, 0.0])[: bias.shape[-1]]
    [row] = iterate(trainer)
    assert row["actions_at_bounds/agent"] == 0.5
    assert (row["q_value/agent"], row["q_size/agent"]) == (-20, 20)
    assert row["target_size/agent"] == pytest.approx(18 - row["reward/agent/mean"], abs=2)


def test_looking_inside_changes_no_training(monkeypatch):
    overrides = ["model=gru", "experiment.share_policy_params=false", "algorithm=masac"]
    iterate(probed := make_trainer(*overrides), 2)
    monkeypatch.setattr("marltui.learner.probes.networks.watch_activations", lambda *_: (None, {}))
    monkeypatch.setattr("marltui.algorithms.Masac.randomness", lambda *_: None)
    iterate(plain := make_trainer(*overrides), 2)
    assert_identical(*(weights_of(each.algorithms["adversary"]) for each in (probed, plain)))


def test_layer_names():
    weights = ["l1.stacked.module.own.l1.weight", "deviation.l1.stacked.module.mlp.0.bias"]
    assert layer_names("policy", weights) == ["policy.l1", "policy.deviation.mlp.0"]
    weights = ["0.l1.stacked.module.encoder.0.weight", "0.l2.stacked.module.head.2.bias"]
    assert layer_names("critic", weights) == ["critic.0.l1.encoder.0", "critic.0.l2.head.2"]


def test_a_trend_keeps_the_whole_history_in_a_few_means():
    trend = Trend()
    for value in range(98):
        trend.add(value)
    assert trend.means == [8 * n + 3.5 for n in range(12)] + [96.5]


def test_an_encoder_gets_the_same_gradient_however_its_batch_was_collected():
    def encoder_norms(with_grad):
        settings = ["algorithm=ippo", "model=cnn", f"experiment.collect_with_grad={with_grad}"]
        rows = iterate(make_trainer(*game("Everything"), "model.cnn_num_cells=[4]", *settings), 2)
        return [row["layer/agent/policy.encoder.0/grad_norm"] for row in rows]

    assert encoder_norms(False) == encoder_norms(True)
    assert min(encoder_norms(False)) > 0
