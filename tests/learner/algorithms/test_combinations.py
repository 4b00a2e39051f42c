"""Algorithms, models, kinds of action and sharing, so that every two choices meet."""

import copy
from functools import partial
from itertools import chain, combinations, product

import pytest
import torch

from marltui.errors import UsageError
from marltui.learner.tensors import take
from tests.learner.combinations import MODELS, SUPPORTED, make
from tests.learner.support import (
    assert_identical,
    iterate,
    saved_and_loaded,
    share,
    steps_of,
    weights_of,
)


def assert_every_weight_gets_a_gradient(trainer):
    gradients, weights = {}, weights_of(trainer.algorithms["agent"])

    def add(key, gradient):  # a step may train only some agents
        gradients[key] = gradients.get(key, 0) + gradient.abs()

    for weight in weights:
        weight.register_hook(partial(add, id(weight)))
    iterate(trainer)
    for weight in weights:
        by_block = torch.atleast_2d(gradients[id(weight)]).flatten(1)
        assert by_block.isfinite().all()
        is_stacked = len(weight.shape) > 1 and len(weight) == 3
        assert by_block.any(1).all() if is_stacked else by_block.any()


PAIRWISE = [
    (algorithm, model, kinds[(row + column) % len(kinds)], (row + column // 2) % 2 == 0)
    for row, (algorithm, kinds) in enumerate(SUPPORTED.items())
    for column, model in enumerate(MODELS)
]


def test_every_two_choices_meet_in_some_combination():
    def pairs(cases):
        return {pair for case in cases for pair in combinations(enumerate(case), 2)}

    every = (product([x], MODELS, kinds, (True, False)) for x, kinds in SUPPORTED.items())
    assert pairs(PAIRWISE) == pairs(chain(*every))


@pytest.mark.parametrize(("algorithm", "model", "actions", "shared"), PAIRWISE)
def test_every_weight_gets_a_finite_gradient_that_is_not_zero(algorithm, model, actions, shared):
    assert_every_weight_gets_a_gradient(make(algorithm, model, actions, shared))


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("algorithm", ["mappo", "mat", "matd3", "masac", "qmix", "qplex"])
def test_on_a_gpu_too(algorithm, model):
    actions = SUPPORTED[algorithm][-1]
    assert_every_weight_gets_a_gradient(
        make(algorithm, model, actions, False, experiment={"train_device": "cuda"})
    )


@pytest.mark.parametrize("model", ["mlp", "gru", "gnn"])
@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac", "qmix"])
def test_with_a_global_state_too(algorithm, model):
    trainer = make(algorithm, model, SUPPORTED[algorithm][-1], shared=False, has_state=True)
    assert trainer.algorithms["agent"].spec.state == {"state": (2,)}
    assert_every_weight_gets_a_gradient(trainer)


@pytest.mark.parametrize("model", ["mlp", "cnn-lstm", "own"])
def test_with_critics_that_see_their_partners_choices_too(model):
    trainer = make("masac", model, "dict", shared=True, coupled_discrete_values=False)
    assert_every_weight_gets_a_gradient(trainer)


@pytest.mark.parametrize("algorithm", SUPPORTED)
def test_the_other_kinds_of_action_are_refused_by_name(algorithm):
    for actions in {"box", "discrete", "dict"} - set(SUPPORTED[algorithm]):
        with pytest.raises(
            UsageError, match=rf"{algorithm} takes only \w+ actions, and group agent"
        ):
            make(algorithm, "mlp", actions, shared=True)
    assert make(algorithm, "mlp", SUPPORTED[algorithm][0], shared=True).algorithms


def test_a_pooling_critic_is_refused_its_partners_choices():
    with pytest.raises(UsageError, match="coupled_discrete_values=false, can't take layers/gnn"):
        make("masac", "gnn", "discrete", shared=True, coupled_discrete_values=False)


@pytest.mark.parametrize("model", MODELS)
def test_any_model_is_split_and_restored_without_a_change_in_its_outputs(model, tmp_path):
    trainer = make("iql", model, "discrete", shared=True)
    iterate(trainer)
    view = steps_of(trainer, "agent").view

    def outputs(trainer):
        policy = trainer.algorithms["agent"].policy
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
    group, view = trainer.algorithms["agent"], steps_of(trainer, "agent").view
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


@pytest.mark.parametrize("model", MODELS)
def test_ppo_starts_with_smaller_outputs_where_the_last_layer_is_marltuis(model):
    def outputs(scale):
        trainer = make(
            "mappo", model, "box", False, experiment={"on_policy_output_init_scale": scale}
        )
        [(name, group)] = trainer.algorithms.items()
        view = take(trainer.collector.view_of(name), (slice(None), None))
        return [network.eval()(view) for network in group.networks]

    factor = 1 if model in ("gnn", "own", "own-group") else 0.25
    torch.testing.assert_close(outputs(0.25), [factor * each for each in outputs(1.0)])
