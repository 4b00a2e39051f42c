"""Every algorithm with every model and kind of action, shared and unshared."""

import copy
from functools import partial
from pathlib import Path

import pytest
import torch

from marltui.config.algorithms import ALGORITHMS
from marltui.config.compose import compose
from marltui.config.validation import validate
from marltui.errors import UsageError
from tests.learner.support import (
    assert_identical,
    iterate,
    saved_and_loaded,
    share,
    steps_of,
    trainer_for,
    weights_of,
)
from tests.support import SMALL_BATCHES, game

CNN = {"name": "cnn", "cnn_num_cells": [2], "mlp_num_cells": [8]}
LSTM = {"name": "lstm", "hidden_size": 8, "mlp_num_cells": []}
MODELS = {
    "mlp": {"name": "mlp", "num_cells": [8]},
    "cnn": CNN,
    "gru": {"name": "gru", "hidden_size": 8, "n_layers": 2, "mlp_num_cells": [8]},
    "lstm": LSTM,
    "gnn": {"name": "gnn"},
    "deepsets": {
        "name": "deepsets",
        "local_nn_num_cells": [8],
        "out_features_local_nn": 8,
        "global_nn_num_cells": [8],
    },
    "cnn-lstm": {"name": "sequence", "intermediate_sizes": [8], "layers": {"l1": CNN, "l2": LSTM}},
    "own": {"name": "custom", "module": f"{Path(__file__).parents[2]}/games/models.py:Unusual"},
}
SUPPORTED = {
    name: ["box"] if "ddpg" in name
    else ["discrete", "multi"] if name in ("iql", "vdn", "qmix")
    else ["box", "discrete", "multi", "dict", "tuple"]
    for name in ALGORITHMS
}  # fmt: skip
BASE = compose(
    [
        *game("Everything"),
        *SMALL_BATCHES,
        "experiment.on_policy_n_minibatch_iters=1",
        "experiment.on_policy_minibatch_size=16",
        "experiment.off_policy_n_optimizer_steps=1",
        "experiment.off_policy_train_batch_size=48",
    ]
).model_dump(mode="json")


def make(algorithm, model, actions, shared, has_state=False, device="cpu", **options):
    if algorithm not in ("iql", "vdn", "qmix"):
        options["share_param_critic"] = shared
    values = BASE | {
        "task": BASE["task"] | {"kwargs": {"actions": actions, "has_state": has_state}},
        "algorithm": {"name": algorithm, **options},
        "model": MODELS[model],
        "critic_model": MODELS[model],
        "experiment": BASE["experiment"] | {"share_policy_params": shared, "train_device": device},
    }
    return trainer_for(validate(values))


def assert_every_weight_gets_a_gradient(trainer):
    gradients, weights = {}, weights_of(trainer.groups["agent"])
    for weight in weights:
        weight.register_hook(partial(gradients.__setitem__, id(weight)))
    iterate(trainer)
    for weight in weights:
        by_block = torch.atleast_2d(gradients[id(weight)]).flatten(1)
        assert by_block.isfinite().all()
        is_stacked = len(weight.shape) > 1 and len(weight) == 3
        assert by_block.any(1).all() if is_stacked else by_block.any()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_weight_gets_a_finite_gradient_that_is_not_zero(algorithm, model):
    for actions in SUPPORTED[algorithm]:
        for shared in (True, False):
            assert_every_weight_gets_a_gradient(make(algorithm, model, actions, shared))


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac", "qmix"])
def test_on_a_gpu_too(algorithm, model):
    actions = SUPPORTED[algorithm][-1]
    assert_every_weight_gets_a_gradient(make(algorithm, model, actions, False, device="cuda"))


@pytest.mark.parametrize("model", ["mlp", "gru", "gnn"])
@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac", "qmix"])
def test_with_a_global_state_too(algorithm, model):
    trainer = make(algorithm, model, SUPPORTED[algorithm][-1], shared=False, has_state=True)
    assert trainer.groups["agent"].spec.state == {"state": (2,)}
    assert_every_weight_gets_a_gradient(trainer)


@pytest.mark.parametrize("model", ["mlp", "cnn-lstm", "own"])
def test_with_critics_that_see_their_partners_choices_too(model):
    trainer = make("masac", model, "dict", shared=True, coupled_discrete_values=False)
    assert_every_weight_gets_a_gradient(trainer)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_other_kinds_of_action_are_refused_by_name(algorithm):
    for actions in {"box", "discrete", "dict"} - set(SUPPORTED[algorithm]):
        with pytest.raises(
            UsageError, match=rf"{algorithm} takes only \w+ actions, and group agent"
        ):
            make(algorithm, "mlp", actions, shared=True)
    assert make(algorithm, "mlp", SUPPORTED[algorithm][0], shared=True).groups


def test_a_pooling_critic_is_refused_its_partners_choices():
    with pytest.raises(UsageError, match="coupled_discrete_values=false can't take layers/gnn"):
        make("masac", "gnn", "discrete", shared=True, coupled_discrete_values=False)


@pytest.mark.parametrize("model", MODELS)
def test_any_model_is_split_and_restored_without_a_change_in_its_outputs(model, tmp_path):
    trainer = make("iql", model, "discrete", shared=True)
    iterate(trainer)
    view = steps_of(trainer, "agent").view

    def outputs(trainer):
        policy = trainer.groups["agent"].policy
        return policy.network.eval()(view), policy.target(view)

    before = outputs(trainer)
    share(trainer, [["agent_0", "agent_2"], ["agent_1"]], "agent")
    restored = make("iql", model, "discrete", shared=True)
    restored.load_state_dict(saved_and_loaded(trainer, tmp_path))
    torch.testing.assert_close(outputs(restored), before)
    assert iterate(restored)[0]["update_ratio/agent/policy"] > 0


@pytest.mark.parametrize("model", ["mlp", "cnn", "gru", "gnn"])
@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac", "qmix"])
def test_in_each_family_a_split_changes_no_output_and_merging_back_no_weight(algorithm, model):
    trainer = make(algorithm, model, SUPPORTED[algorithm][0], shared=True)
    iterate(trainer)
    group, view = trainer.groups["agent"], steps_of(trainer, "agent").view
    state, outputs = copy.deepcopy(group.policy.state_dict()), group.policy.network(view)

    share(trainer, False)
    torch.testing.assert_close(group.policy.network(view), outputs)
    for merge in ("distill", "mean", "agent=agent_1"):
        share(trainer, False)
        share(trainer, True, merge=merge)
        assert_identical(group.policy.state_dict(), state)

    share(trainer, False)
    assert iterate(trainer)[0]["snd/agent"] >= 0
    assert len(group.policy.weights[-1].unique(dim=0)) == 3
    share(trainer, [["agent_0", "agent_2"], ["agent_1"]])
    assert_every_weight_gets_a_gradient(trainer)
