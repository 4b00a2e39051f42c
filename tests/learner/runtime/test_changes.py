import copy

import pytest
import torch

from marltui.config.commands import Freeze, Set
from marltui.errors import MarltuiError
from tests.learner.algorithms.test_games import BRISK
from tests.learner.support import (
    assert_identical,
    change,
    iterate,
    make_trainer,
    saved_and_loaded,
    share,
    steps_of,
)
from tests.support import NO_IDS, game

UNSHARED = "experiment.share_policy_params=false"


def test_agents_that_must_differ_stall_while_shared_and_reach_the_best_return_once_unshared():
    trainer = make_trainer(*BRISK, *game("Differ"), NO_IDS)
    stalled = [row["return/agent"] for row in iterate(trainer, 15)]
    share(trainer, False)
    last = iterate(trainer, 25)[-1]
    assert max(stalled) < 0.65
    assert last["return/agent"] > 0.97
    assert last["snd/agent"] == last["distance/agent/agent_0/agent_1"] > 0.95


@pytest.mark.parametrize("algorithm", ["ippo", "iddpg", "iql"])
def test_distilling_keeps_each_agents_behaviour_where_the_mean_does_not(algorithm):
    actions = "discrete" if algorithm == "iql" else "box"
    overrides = [f"algorithm={algorithm}", *game("Cue"), f"task.kwargs.actions={actions}"]
    overrides += ["model.activation_class=torch.nn.Tanh"]  # whose symmetry is used below
    overrides += ["model.norm_class=null"]
    moved = {}
    for merge in ("distill", "mean"):
        trainer = make_trainer(*BRISK, *overrides, UNSHARED, "experiment.distill_steps=600")
        iterate(trainer, 8)
        policy = trainer.algorithms["agent"].policy
        with torch.no_grad():  # the same function from other weights, as after a long drift
            first, bias, last = policy.weights[:3]
            for weights in (first, bias, last):
                weights[1] = -weights[0]
            policy.weights[3][1] = policy.weights[3][0] + 0.05
        moved[merge] = max(share(trainer, True, merge=merge).details["moved"]["agent"].values())
    assert moved["distill"] < 0.06
    assert moved["mean"] > 0.3


def test_merging_into_one_agent_takes_its_weights_and_leaves_other_blocks_alone():
    trainer = make_trainer(UNSHARED, "algorithm=iql")
    iterate(trainer)
    before = copy.deepcopy(trainer.algorithms["adversary"].policy)
    blocks = [["adversary_0", "adversary_2"], ["adversary_1"]]
    moved = share(trainer, blocks, merge="agent=adversary_2").details["moved"]["adversary"]
    after = trainer.algorithms["adversary"].policy
    assert moved["adversary_1"] == moved["adversary_2"] == 0 < moved["adversary_0"]
    for old, new in ((before.network, after.network), (before.target, after.target)):
        assert_identical([*new.parameters()], [weight[[2, 1]] for weight in old.parameters()])


def test_distilling_leaves_other_blocks_alone_and_clears_the_merged_agents_memory():
    trainer = make_trainer(UNSHARED, "model=gru", "model.mlp_num_cells=[]", "task.max_steps=99")
    iterate(trainer)
    before = copy.deepcopy(trainer.algorithms["adversary"].policy.weights)
    share(trainer, [["adversary_0", "adversary_2"], ["adversary_1"]])
    after = trainer.algorithms["adversary"].policy.weights
    assert_identical([weight[1] for weight in after], [weight[1] for weight in before])
    rnn_state = steps_of(trainer, "adversary", steps=1).first_rnn_state
    assert rnn_state.any(-1).all(0).tolist() == [False, True, False]


def test_a_change_that_fails_halfway_leaves_the_run_as_it_was(monkeypatch):
    expected = iterate(make_trainer(UNSHARED), 2)[1]
    trainer = make_trainer(UNSHARED)
    iterate(trainer)

    def run_out(*_):
        raise torch.OutOfMemoryError("out of memory")

    with monkeypatch.context() as patched:
        patched.setattr("marltui.learner.runtime.changes._moved", run_out)
        with pytest.raises(torch.OutOfMemoryError):
            share(trainer, True)
    assert iterate(trainer) == [expected]


@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac"])
def test_the_critic_switches_through_set_and_comes_back_from_a_checkpoint(algorithm, tmp_path):
    trainer = make_trainer(f"algorithm={algorithm}")
    iterate(trainer)
    group, batch = trainer.algorithms["adversary"], steps_of(trainer, "adversary")
    before = group.critic_outputs(group.modules["critic"].network, batch)
    change(trainer, Set(values={"algorithm.share_param_critic": False}, group="adversary"))
    torch.testing.assert_close(group.critic_outputs(group.modules["critic"].network, batch), before)
    assert (group.modules["critic"].blocks, group.policy.blocks) == ((0, 1, 2), (0, 0, 0))

    iterate(trainer)
    restored = make_trainer(f"algorithm={algorithm}")
    restored.load_state_dict(saved_and_loaded(trainer, tmp_path))
    assert restored.algorithms["adversary"].modules["critic"].blocks == (0, 1, 2)
    change(trainer, Set(values={"algorithm.share_param_critic": True}))
    assert group.modules["critic"].blocks == (0, 0, 0)
    assert iterate(trainer)[0]["update_ratio/adversary/critic"] > 0


def test_a_setting_holds_for_one_group_and_then_for_all():
    trainer = make_trainer("algorithm.entropy_coef=0")
    change(trainer, Set(values={"experiment.lr": 0, "algorithm.entropy_coef": 1}, group="agent"))
    [row] = iterate(trainer)
    assert row["update_ratio/agent/policy"] == 0 < row["update_ratio/adversary/policy"]
    assert row["loss/adversary/entropy"] == 0 != row["loss/agent/entropy"]

    change(trainer, Set(values={"experiment.lr": 1e-3, "algorithm.entropy_coef": 0}))
    [row] = iterate(trainer)
    assert row["loss/agent/entropy"] == 0 < row["update_ratio/agent/policy"]
    with pytest.raises(MarltuiError, match="holds for the whole run"):
        change(trainer, Set(values={"experiment.max_n_iters": 3}, group="agent"))


def test_a_frozen_group_acts_but_does_not_learn():
    trainer = make_trainer("algorithm=isac")
    change(trainer, Freeze(group="agent"))
    before = copy.deepcopy(trainer.algorithms["agent"].policy.weights)
    [row] = iterate(trainer)
    assert_identical(trainer.algorithms["agent"].policy.weights, before)
    assert {"return/agent", "loss/adversary/actor"} < set(row)
    assert "loss/agent/actor" not in row
    change(trainer, Freeze(group="agent", frozen=False))
    assert iterate(trainer)[0]["update_ratio/agent/policy"] > 0
