"""`experiment.share_trunk`"""

import pytest
import torch

from marltui.errors import UsageError
from tests.learner.combinations import make
from tests.learner.support import (
    assert_identical,
    iterate,
    minibatch,
    saved_and_loaded,
    share,
    steps_of,
)

TRUNK = {"share_trunk": True}


def with_trunk(model="cnn", algorithm="ippo", shared=True):
    trainer = make(algorithm, model, "discrete", shared, experiment=TRUNK)
    return trainer, trainer.algorithms["agent"]


def test_one_encoder_runs_once_for_both_losses_and_both_train_it():
    trainer, algorithm = with_trunk()
    apart = make("ippo", "cnn", "discrete", True).algorithms["agent"]
    assert [*algorithm.modules] == ["policy"]
    assert algorithm.policy.n_parameters == apart.policy.n_parameters + 8 + 1

    rows, passes = steps_of(trainer, "agent"), []
    encoder = algorithm.policy.network.l1.stacked.module.encoder
    encoder.register_forward_hook(lambda *_: passes.append(1))
    losses = algorithm.losses(minibatch(rows, rows.reward + 1, rows.reward + 1))
    assert len(passes) == 1
    for term in (losses["objective"], losses["critic"]):
        assert torch.autograd.grad(term, encoder[0].weight, retain_graph=True)[0].any()


def test_as_the_values_scale_moves_the_policy_stays():
    trainer, algorithm = with_trunk()
    rows = steps_of(trainer, "agent")
    outputs, values = algorithm.policy(rows.view), algorithm.value(rows)
    algorithm.scale_values(torch.tensor(2.0), torch.tensor(1.0))
    torch.testing.assert_close(algorithm.value(rows), 2 * values + 1)
    assert_identical(algorithm.policy(rows.view), outputs)


@pytest.mark.parametrize(
    ("model", "name"), [("gru", "ippo"), ("own", "ippo"), ("attention", "mappo")]
)
def test_it_trains_switches_and_resumes(model, name, tmp_path):
    (trainer, algorithm), (resumed, _) = with_trunk(model, name), with_trunk(model, name)
    assert iterate(trainer)[0]["loss/agent/critic"] > 0
    rows = steps_of(trainer, "agent")
    values = algorithm.value(rows) if model != "own" else None  # which has dropout
    share(trainer, False)
    if values is not None:
        torch.testing.assert_close(algorithm.value(rows), values)
    iterate(trainer)
    resumed.load_state_dict(saved_and_loaded(trainer, tmp_path))
    assert_identical(resumed.algorithms["agent"].policy.weights, algorithm.policy.weights)
    share(trainer, True)
    assert iterate(trainer)[0]["loss/agent/critic"] > 0


@pytest.mark.parametrize(
    ("algorithm", "words"),
    [
        ("mappo", "is centralised"),
        ("happo", "after their turns"),
        ("isac", "on-policy algorithm with a critic"),
        ("pqn", "on-policy algorithm with a critic"),
    ],
)
def test_a_critic_that_cannot_share_is_refused(algorithm, words):
    with pytest.raises(UsageError, match=words):
        with_trunk("mlp", algorithm)
