"""The configs in `examples/`, on the CPU and with smaller batches where they are large."""

import math

import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.config.composing.validation import validate
from tests.learner.support import collect, iterate, steps_of, trainer_for
from tests.support import EXAMPLES, SMALL_BATCHES

CPU = ["experiment.train_device=cpu", "experiment.precision=fp32", "experiment.threads=1"]


def example(name, *overrides):
    return trainer_for(compose([*CPU, *overrides], EXAMPLES / f"{name}.yaml"))


def test_on_the_orchard_both_groups_encoders_move_with_their_heads():
    small = [
        "n_envs_per_worker=1",
        "collected_frames_per_batch=8",
        "minibatch_size=4",
        "n_minibatch_iters=1",
    ]
    trainer = example("orchard", *(f"experiment.on_policy_{setting}" for setting in small))
    for row in iterate(trainer, 2):
        for group in ("pred_policy", "prey_policy"):
            encoder, head = (row[f"update_ratio/{group}/policy.{x}"] for x in ("encoder", "head"))
            assert 0.1 < encoder / head < 10
    trainer.close()


def test_on_the_orchard_masac_with_a_cnn_and_an_lstm_has_finite_logits():
    trainer = example("orchard_masac", *SMALL_BATCHES, "experiment.off_policy_n_envs_per_worker=1")
    assert all(map(math.isfinite, iterate(trainer, 2)[-1].values()))
    for name, group in trainer.algorithms.items():
        assert group.spec.state["state"][-1] == 3
        assert group.policy.network(steps_of(trainer, name).view).isfinite().all()
    trainer.close()


CNN = {"name": "cnn", "cnn_num_cells": [8], "cnn_strides": 3}
LSTM = {"name": "lstm", "hidden_size": 16, "mlp_num_cells": []}
CNN_THEN_LSTM = {"name": "sequence", "intermediate_sizes": [16], "layers": {"l1": CNN, "l2": LSTM}}
TWO_GROUPS = {"a": ["agent_0"], "b": ["agent_1", "agent_2"]}


@pytest.mark.parametrize(
    ("algorithm", "model", "groups"),
    [
        ({"name": "ippo"}, CNN, None),
        ({"name": "ippo"}, CNN, TWO_GROUPS),
        ({"name": "masac", "alpha_init": 0.05}, CNN_THEN_LSTM, TWO_GROUPS),
    ],
    ids=["ippo in one group", "ippo in two", "masac in two"],
)
def test_from_pixels_grouped_agents_learn_as_well_as_ungrouped(algorithm, model, groups):
    on_policy = ["n_envs_per_worker=4", "collected_frames_per_batch=200", "minibatch_size=50"]
    overrides = [*CPU, *(f"experiment.on_policy_{setting}" for setting in on_policy)]
    overrides += ["task.kwargs.n_agents=3", "experiment.off_policy_sequence_length=3"]
    overrides += ["experiment.share_policy_params=true", "experiment.evaluation_interval=2400"]
    overrides += ["experiment.evaluation_deterministic_actions=true"]
    values = compose(overrides, EXAMPLES / "qmix_own_model.yaml").model_dump(mode="json")
    values |= {"algorithm": algorithm, "model": model, "critic_model": model}
    values["task"]["group_map"] = groups
    trainer = trainer_for(validate(values))
    last = iterate(trainer, 12)[-1]
    assert min(last[f"eval_return/{name}"] for name in trainer.algorithms) > 4.8  # of 5


def test_qmix_with_a_policy_each_shows_each_agents_return_and_q_value():
    trainer = example("qmix_own_model", "experiment.evaluation_interval=2400")
    last = iterate(trainer, 12)[-1]
    assert len(trainer.algorithms["agent"].policy.weights[0].unique(dim=0)) == 4
    for number in range(4):
        assert last[f"eval_return/agent/agent_{number}"] == 5
        assert last[f"return/agent/agent_{number}"] > 4.5
        assert math.isfinite(last[f"q_value/agent/agent_{number}"])


def test_the_diversity_example_trains():
    [row] = iterate(example("diversity", *SMALL_BATCHES, "task.max_steps=4"))
    assert row["return/agents/agent_0"] != row["return/agents/agent_1"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_rollouts_reward_backpropagates_into_the_policy_after_training_too(device):
    placed = [f"experiment.{part}_device={device}" for part in ("train", "sampling", "buffer")]
    trainer = example("collect_with_grad", *SMALL_BATCHES, *placed, "task.max_steps=6")
    iterate(trainer, 2)
    maddpg = trainer.algorithms["agents"]
    assert not maddpg.replay.rows.reward.requires_grad

    rows = trainer.collector.collect(5, lambda: None, with_grad=True).experience["agents"].rows
    for gradient in torch.autograd.grad(rows.reward.sum(), maddpg.policy.weights):
        assert gradient.isfinite().all()
        assert gradient.flatten(1).any(1).all()
    assert not collect(trainer).experience["agents"].rows.reward.requires_grad


def test_five_heads_are_learned_and_two_learning_rates_give_different_curves():
    fast, slow = (
        [row["return/agent"] for row in iterate(example("five_heads", f"experiment.lr={lr}"), 15)]
        for lr in (1e-2, 1e-3)
    )
    assert fast[0] == slow[0] == pytest.approx(0.25, abs=0.03)
    assert fast[-1] > 0.9
    assert fast[5] > slow[5] + 0.1
