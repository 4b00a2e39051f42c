import copy

import pytest
import torch

from marltui.config.commands import Set
from tests.learner.support import (
    assert_identical,
    change,
    iterate,
    make_trainer,
    saved_and_loaded,
    steps_of,
    transitions_of,
)
from tests.support import game


@pytest.mark.parametrize(
    ("limit", "target"), [(1, 19.0), (2, 1.0)], ids=["truncated", "terminated"]
)
def test_only_a_termination_drops_the_last_value(limit, target):
    given = [f"task.max_steps={limit}", "experiment.off_policy_n_steps=1"]
    trainer = make_trainer("algorithm=iql", *game("Rivals"), *given)
    batch = transitions_of(trainer, "early", steps=2)
    targets = trainer.algorithms["early"].target(batch, torch.full_like(batch.now.reward, 20))
    assert targets[1::2].unique().tolist() == [target]


@pytest.mark.parametrize("algorithm", ["isac", "ippo", "iql"])
def test_a_masked_action_is_never_chosen(algorithm):
    # The game itself asserts that. Random frames and an ε of 1 try hardest to choose one.
    eager = ["experiment.exploration_eps_init=1", "experiment.off_policy_init_random_frames=16"]
    trainer = make_trainer(f"algorithm={algorithm}", *game("Masked"), *eager)
    rows = iterate(trainer, 3)
    assert [row["return/agent"] for row in rows] == [3, 3, 3]
    assert torch.tensor([row["grad_norm/agent"] for row in rows]).isfinite().all()


@pytest.mark.parametrize("algorithm", ["iql", "isac"])
def test_a_masked_action_is_left_out_of_the_target(algorithm):
    own_outputs = ["algorithm.advantage_scale=1"] if algorithm == "iql" else []
    trainer = make_trainer(f"algorithm={algorithm}", *game("Masked"), *own_outputs)
    group, batch = trainer.algorithms["agent"], transitions_of(trainer, "agent")

    def errors():
        group.losses(batch)
        return group.gauges.take().readings["td_error"]

    before = errors()
    targets = [group.policy.target] if algorithm == "iql" else group.critic.target
    for target in targets:
        [*target.parameters()][-1][:, 1:] += 1000
    assert_identical(errors(), before)


@pytest.mark.parametrize("soft", [True, False])
def test_targets_follow_softly_or_in_jumps(soft):
    trainer = make_trainer(
        "algorithm=iql",
        f"experiment.soft_target_update={soft}",
        "experiment.polyak_tau=0.25",
        "experiment.hard_target_update_frequency=2",
        "experiment.off_policy_n_optimizer_steps=1",
    )
    policy = trainer.algorithms["agent"].policy
    for update in (1, 2):
        before = copy.deepcopy([*policy.target.parameters()])
        iterate(trainer)
        share = 0.25 if soft else float(update == 2)
        expected = [
            old + share * (new - old) for old, new in zip(before, policy.weights, strict=True)
        ]
        torch.testing.assert_close([*policy.target.parameters()], expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("length", ["exploration_anneal_frames=32", "max_n_iters=6"])
def test_exploration_anneals_over_its_frames_or_a_third_of_the_run(length):
    trainer = make_trainer(
        "algorithm=iddpg",
        "experiment.exploration_anneal_frames=null",
        "experiment.exploration_eps_end=0.2",
        f"experiment.{length}",
    )
    seen = []
    for _ in range(4):
        iterate(trainer)
        seen.append(trainer.algorithms["agent"].exploration.item())
    assert seen == pytest.approx([0.8, 0.5, 0.2, 0.2])


def test_alpha_stays_fixed_or_within_its_bounds():
    for option, expected in (("fixed_alpha=true", 1.0), ("min_alpha=0.9", 0.9)):
        brisk = ["algorithm.alpha_init=1", "algorithm.alpha_lr=0.1"]
        trainer = make_trainer("algorithm=isac", f"algorithm.{option}", *brisk)
        iterate(trainer, 2)
        sac = trainer.algorithms["agent"]
        sac.losses(transitions_of(trainer, "agent"))
        assert sac.log_alpha.exp().item() == pytest.approx(expected)


def test_a_decoupled_critics_q_depends_on_the_partners_action():
    trainer = make_trainer(
        "algorithm=masac",
        "algorithm.coupled_discrete_values=false",
        *game("Match"),
        "experiment.lr=1e-2",
        "experiment.normalize_rewards=false",
        "experiment.off_policy_init_random_frames=999",
        "experiment.off_policy_n_optimizer_steps=40",
        "experiment.off_policy_train_batch_size=32",
    )
    iterate(trainer, 4)
    sac, view = trainer.algorithms["agent"], steps_of(trainer, "agent").view
    payoffs = [
        sac.q(sac.critic.network, view, {"action": torch.full((16, 1, 2), partners)})[0, 0, 0, 0]
        for partners in (0, 1)
    ]
    torch.testing.assert_close(torch.stack(payoffs), torch.eye(2), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=masac", "experiment.off_policy_use_prioritized_replay_buffer=true"],
        ["algorithm=qmix", "groups.adversary.model=gru"],
        ["algorithm=maddpg", "experiment.buffer_device=disk"],
    ],
)
def test_a_run_goes_on_exactly_from_a_checkpoint_with_a_full_buffer(overrides, tmp_path):
    overrides = [*overrides, "task.max_steps=3", "experiment.off_policy_memory_size=24"]
    unbroken = make_trainer(*overrides)
    iterate(unbroken, 2)
    state = saved_and_loaded(unbroken, tmp_path)
    expected = iterate(unbroken, 2)
    resumed = make_trainer(*overrides)
    resumed.load_state_dict(state)
    assert iterate(resumed, 2) == expected


def test_the_buffer_can_be_left_out_of_a_checkpoint(tmp_path):
    trainer = make_trainer("algorithm=iql", "experiment.exclude_buffer_from_checkpoint=true")
    iterate(trainer)
    state = saved_and_loaded(trainer, tmp_path)
    assert state["groups"]["agent"]["replay"] is None
    resumed = make_trainer("algorithm=iql")
    resumed.load_state_dict(state)
    assert iterate(resumed)[0]["frames"] == 32


@pytest.mark.parametrize(("algorithm", "scale"), [("maddpg", 0.25), ("isac", 0.25), ("iql", 1)])
def test_an_actor_takes_its_share_of_the_learning_rate_also_once_that_is_set(algorithm, scale):
    trainer = make_trainer(f"algorithm={algorithm}", "experiment.off_policy_actor_lr_scale=0.25")
    change(trainer, Set(values={"experiment.lr": 0.5}))
    rates = {name: module.lr.item() for name, module in trainer.algorithms["agent"].modules.items()}
    rates.pop("alpha", None)  # which has a rate of its own
    assert rates == dict.fromkeys(rates, 0.5) | {"policy": 0.5 * scale}
