"""Each algorithm solves a game whose best return is known."""

from statistics import fmean

import pytest
import torch

from marltui.config.algorithms import ALGORITHMS
from marltui.learner.data.evaluation import evaluate
from tests.learner.support import iterate, make_trainer
from tests.support import game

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


def greedy_return(overrides, iterations):
    trainer = make_trainer(*BRISK, *overrides)
    iterate(trainer, iterations)
    [returns] = (
        evaluate(trainer.config, trainer.algorithms, 32, 0, torch.device("cpu")).returns().values()
    )
    return fmean(returns)


def options_for(algorithm):
    cool = ["algorithm.alpha_init=0.05"] if "sac" in algorithm else []
    return [f"algorithm={algorithm}", *cool]


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if "ddpg" not in name])
def test_with_discrete_actions(algorithm):
    assert greedy_return([*options_for(algorithm), *game("Cue")], 8) == 2


@pytest.mark.parametrize("algorithm", ["ippo", "mappo", "iddpg", "maddpg", "isac", "masac"])
def test_with_continuous_actions(algorithm):
    overrides = [*options_for(algorithm), *game("Cue"), "task.kwargs.actions=box"]
    if "ppo" in algorithm:  # at the brisk rate, its steps outgrow a Gaussian that has narrowed
        overrides.append("experiment.lr=3e-3")
    assert greedy_return(overrides, 30 if "ppo" in algorithm else 14) > 1.8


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
    always_exploring = ["experiment.exploration_eps_init=1", "experiment.exploration_eps_end=1"]
    overrides = [f"algorithm={algorithm}", *game("TwoStep"), *always_exploring]
    overrides += ["experiment.gamma=0.99", "experiment.share_policy_params=false"]
    assert greedy_return(overrides, 20) == found


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_in_turns(algorithm):
    overrides = [
        f"algorithm={algorithm}",
        *game("TakeTurns"),
        "experiment.share_policy_params=false",
    ]
    assert greedy_return(overrides, 8) == 1
