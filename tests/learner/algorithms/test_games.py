"""Each algorithm solves a game whose best return is known."""

from statistics import fmean

import pytest
import torch

from marltui.learner.data.evaluation import evaluate
from tests.learner.combinations import NEEDING_NO_COST as ALGORITHMS
from tests.learner.support import iterate, make_trainer
from tests.support import NO_IDS, game

BRISK = [
    "experiment.lr=1e-2",
    "experiment.polyak_tau=0.1",
    "experiment.on_policy_collected_frames_per_batch=128",
    "experiment.on_policy_n_envs_per_worker=16",
    "experiment.on_policy_minibatch_size=64",
    "experiment.on_policy_n_minibatch_iters=4",
    "experiment.off_policy_collected_frames_per_batch=128",
    "experiment.off_policy_n_envs_per_worker=16",
    "experiment.off_policy_train_batch_size=64",
    "experiment.off_policy_n_optimizer_steps=25",
]
ALWAYS_EXPLORING = ["experiment.exploration_eps_init=1", "experiment.exploration_eps_end=1"]


def greedy_return(overrides, iterations):
    trainer = make_trainer(*BRISK, "experiment.evaluation_deterministic_actions=true", *overrides)
    iterate(trainer, iterations)
    [returns] = (
        evaluate(trainer.config, trainer.algorithms, 32, 0, torch.device("cpu")).returns().values()
    )
    return fmean(returns)


def options_for(algorithm):
    cool = ["algorithm.alpha_init=0.05"] if "sac" in algorithm else []
    small = ["algorithm.width=16", "experiment.lr=3e-3"] if algorithm == "mat" else []
    return [f"algorithm={algorithm}", *cool, *small]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_with_discrete_actions(algorithm):
    assert (
        greedy_return([*options_for(algorithm), *game("Cue")], 16 if algorithm == "matd3" else 8)
        == 2
    )


@pytest.mark.parametrize("algorithm", [k for k, x in ALGORITHMS.items() if x.takes_continuous])
def test_with_continuous_actions(algorithm):
    overrides = [*options_for(algorithm), *game("Cue"), "task.kwargs.actions=box"]
    on_policy = ALGORITHMS[algorithm].on_policy
    if on_policy:  # at the brisk rate, its steps outgrow a Gaussian that has narrowed
        overrides.append(f"experiment.lr={1e-3 if algorithm == 'mat' else 3e-3}")
    assert greedy_return(overrides, 30 if on_policy else 20 if algorithm == "masac" else 14) > 1.8


@pytest.mark.parametrize(
    ("algorithm", "model"), [("ippo", "gru"), ("qmix", "lstm"), ("isac", "gru")]
)
def test_with_a_cue_to_remember(algorithm, model):
    overrides = [*options_for(algorithm), *game("Cue"), "task.kwargs.remember=true"]
    for section in ("model", "critic_model"):
        overrides += [
            f"{section}={model}",
            f"{section}.hidden_size=16",
            f"{section}.mlp_num_cells=[]",
        ]
    assert greedy_return(overrides, 14) == 2


@pytest.mark.parametrize(("algorithm", "found"), [("qmix", 8), ("vdn", 7)])
def test_qmix_finds_the_8_of_the_two_step_game_where_vdn_settles_for_7(algorithm, found):
    overrides = [f"algorithm={algorithm}", *game("TwoStep"), *ALWAYS_EXPLORING]
    overrides += ["experiment.gamma=0.99", "experiment.share_policy_params=false"]
    assert greedy_return(overrides, 20) == found


@pytest.mark.parametrize(("algorithm", "found"), [("qplex", 8), ("qmix", 0)])
def test_qplex_finds_the_8_among_the_penalties_where_qmix_settles_for_0(algorithm, found):
    overrides = [f"algorithm={algorithm}", *game("Penalties"), *ALWAYS_EXPLORING]
    # QPLEX can represent these payoffs, but not every seed learns them.
    overrides += ["experiment.lr=2e-3", "algorithm.mixer_lr_scale=1", "algorithm.loss_function=l2"]
    assert greedy_return([*overrides, "experiment.share_policy_params=false"], 40) == found


@pytest.mark.parametrize(("algorithm", "found"), [("mat", 1), ("mappo", 0)])
def test_mat_tells_apart_agents_who_see_the_same_and_share_their_weights(algorithm, found):
    assert greedy_return([*options_for(algorithm), *game("Differ"), NO_IDS], 12) == found


def test_so_does_an_agents_id():
    overrides = ["algorithm=mappo", *game("Differ")]
    assert greedy_return(overrides, 12) == 1


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_stacked_frames_hold_a_cue(algorithm):
    overrides = [f"algorithm={algorithm}", *game("Cue"), "task.kwargs.remember=true"]
    assert greedy_return([*overrides, "experiment.frame_stack=2"], 12) == 2


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_in_turns(algorithm):
    overrides = [
        f"algorithm={algorithm}",
        *game("TakeTurns"),
        "experiment.share_policy_params=false",
    ]
    assert greedy_return(overrides, 8) == 1


@pytest.mark.parametrize("algorithm", ["isac", "masac"])
def test_sac_agents_that_agree_arent_pushed_back_to_chance(algorithm):
    """Eight agents get 1 if they all agree, and about 0.14 at random."""
    trainer = make_trainer(*BRISK, f"algorithm={algorithm}", *game("Synchronise"))
    returns = [row["return/agent"] for row in iterate(trainer, 50)]
    learned = next(n for n, x in enumerate(returns) if x > 0.9)
    assert learned < 25
    assert min(returns[learned:]) > 0.8
