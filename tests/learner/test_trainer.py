import copy
import math
import time

import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError
from marltui.learner.data.evaluation import acting_in
from tests.learner.support import (
    assert_identical,
    iterate,
    make_trainer,
    saved_and_loaded,
    share,
    steps_of,
    trainer_for,
)
from tests.support import SMALL_BATCHES, game


@pytest.mark.parametrize("algorithm", ["mappo", "ippo"])
@pytest.mark.parametrize("continuous", [True, False])
def test_ppo_learns_to_approach_the_goal(algorithm, continuous):
    trainer = make_trainer(
        f"algorithm={algorithm}",
        f"experiment.prefer_continuous_actions={continuous}",
        "task=vmas/navigation",
        "task.collisions=false",
        "task.max_steps=10",
        "experiment.lr=1e-2",
        "experiment.on_policy_collected_frames_per_batch=1000",
        "experiment.on_policy_n_envs_per_worker=100",
        "experiment.on_policy_minibatch_size=250",
    )
    returns = [row["return/agents"] for row in iterate(trainer, 8)]
    assert returns[0] < 0.02
    assert returns[-1] > 0.1


def test_an_iteration_measures_each_group_and_module():
    [row] = iterate(make_trainer())
    for group in ("adversary", "agent"):
        norms = [row[f"grad_norm/{group}/{module}"] for module in ("policy", "critic")]
        assert min(norms) > 0
        assert row[f"grad_norm/{group}"] == pytest.approx(math.hypot(*norms))
        assert 0 < row[f"update_ratio/{group}/policy"] < 0.1
        assert {f"loss/{group}/{term}" for term in ("objective", "entropy", "critic")} < set(row)


def test_gradient_norms_are_taken_before_clipping():
    [row] = iterate(make_trainer("experiment.clip_grad_val=1e-6"))
    assert row["grad_norm/agent/critic"] > 1e-4


def test_no_return_is_reported_until_an_episode_ends():
    first, second = iterate(make_trainer("task.max_steps=8"), 2)
    assert "return/agent" not in first
    assert math.isfinite(second["return/agent"])


def test_evaluation_leaves_training_undisturbed():
    common = ["task=vmas/navigation", "experiment.evaluation_deterministic_actions=false"]
    without = iterate(make_trainer(*common, "experiment.evaluation=false"), 4)
    evaluated = iterate(make_trainer(*common, "experiment.evaluation_interval=32"), 4)
    assert ["eval_return/agents" in row for row in evaluated] == [False, True, False, True]
    assert [{k: v for k, v in row.items() if "eval" not in k} for row in evaluated] == without


@pytest.mark.parametrize("static", [True, False])
def test_static_evaluation_plays_the_same_episodes(static):
    trainer = make_trainer(
        "task=vmas/navigation",
        "experiment.lr=0",
        "experiment.normalize_observations=false",
        "experiment.evaluation_interval=16",
        f"experiment.evaluation_static={static}",
    )
    first, second = (row["eval_return/agents"] for row in iterate(trainer, 2))
    assert (first == second) == static


def test_unsharing_copies_weights_and_optimizer_moments():
    trainer = make_trainer()
    iterate(trainer)
    group, view = trainer.algorithms["adversary"], steps_of(trainer, "adversary").view
    before, outputs = copy.deepcopy(group.policy.state_dict()), group.policy.network(view)

    share(trainer, False, "adversary")
    after = group.policy.state_dict()
    for name, moments in before["optimizer"].items():
        assert_identical(after["weights"][name], torch.cat([before["weights"][name]] * 3))
        assert moments["exp_avg"].any()
        tripled = {key: torch.cat([moments[key]] * 3) for key in ("exp_avg", "exp_avg_sq")}
        assert_identical(after["optimizer"][name], moments | tripled)
    torch.testing.assert_close(group.policy.network(view), outputs)


def test_a_refused_switch_changes_nothing():
    trainer = make_trainer()
    with pytest.raises(MarltuiError, match="leaves out adversary_2"):
        share(trainer, [["adversary_0"], ["adversary_1"]], "adversary")
    assert iterate(trainer) == iterate(make_trainer())


def test_a_checkpoint_carries_a_switch_and_takes_a_new_learning_rate(tmp_path):
    blocks = [["adversary_0", "adversary_2"], ["adversary_1"]]
    trainer = make_trainer()
    iterate(trainer)
    share(trainer, blocks, "adversary")
    resumed = make_trainer("experiment.lr=0")
    resumed.load_state_dict(saved_and_loaded(trainer, tmp_path))
    iterate(resumed)
    assert resumed.algorithms["adversary"].sharing == blocks
    assert_identical(*(each.algorithms["adversary"].policy.weights for each in (resumed, trainer)))


@pytest.mark.gpu
@pytest.mark.parametrize("sampling", ["cpu", "cuda"])
@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac", "qmix"])
def test_a_gpu_trains_switches_and_hands_over_to_a_cpu(sampling, algorithm, tmp_path):
    choice = f"algorithm={algorithm}"
    devices = [
        "experiment.train_device=cuda",
        f"experiment.sampling_device={sampling}",
        f"experiment.buffer_device={sampling}",
    ]
    trainer = make_trainer(choice, *devices, "experiment.evaluation_interval=16")
    assert trainer.iterate(lambda: None, time.monotonic)["memory/gpu_peak"] > 0
    share(trainer, False, None)
    assert all(map(math.isfinite, iterate(trainer)[0].values()))

    on_cpu = make_trainer(choice)
    on_cpu.load_state_dict(saved_and_loaded(trainer, tmp_path))
    weights = [weight.cpu() for weight in trainer.algorithms["adversary"].policy.weights]
    assert_identical(on_cpu.algorithms["adversary"].policy.weights, weights)
    iterate(on_cpu)
    trainer.load_state_dict(saved_and_loaded(on_cpu, tmp_path))
    assert iterate(trainer)[0]["frames"] == 64


@pytest.mark.gpu
def test_a_gpus_random_stream_follows_the_seed_and_a_forecast_leaves_it_alone():
    def drawn(seed, forecast):
        trainer = make_trainer(f"seed={seed}", "experiment.train_device=cuda")
        if forecast:
            trainer.forecaster.plan(trainer.config)
        return torch.rand(4, device="cuda").tolist()

    assert drawn(1, forecast=True) == drawn(1, forecast=False) != drawn(2, forecast=False)


@pytest.mark.parametrize("algorithm", ["mappo", "masac", "qmix"])
def test_two_runs_in_one_process_train_as_each_does_alone(algorithm):
    def made(seed):
        return make_trainer(f"algorithm={algorithm}", "task=vmas/navigation", f"seed={seed}")

    alone = iterate(made(0), 3)
    first, second, together = made(0), made(1), []
    for _ in range(3):
        torch.seed()
        together += iterate(first)
        assert iterate(second) != together[-1:]
    assert together == alone


def test_auto_gamma_follows_the_longest_episode_and_a_resume_keeps_it(tmp_path):
    given = ["task=vmas/navigation", "task.max_steps=120", "groups.agents.gamma=auto"]
    given += ["experiment.on_policy_collected_frames_per_batch=240"]
    given += ["experiment.on_policy_minibatch_size=240"]
    trainer = trainer_for(compose([*SMALL_BATCHES, *given]))
    assert [row["gamma/agents"] for row in iterate(trainer, 3)] == [0.9, 0.95, 0.95]
    resumed = trainer_for(trainer.config)
    resumed.load_state_dict(saved_and_loaded(trainer, tmp_path))
    assert resumed.algorithms["agents"].experiment.gamma == 0.95


@pytest.mark.parametrize(("continuous", "acting"), [(True, "greedy"), (False, "sample")])
def test_evaluation_samples_only_where_all_actions_are_discrete(continuous, acting):
    trainer = make_trainer(f"experiment.prefer_continuous_actions={continuous}")
    assert acting_in(trainer.config, trainer.algorithms) == acting


@pytest.mark.parametrize(
    ("least", "limit", "gamma"), [(99, None, 0.9), (63, None, 0.98), (63, 200, 0.95)]
)
def test_auto_gamma_leaves_room_for_episodes_that_no_time_limit_has_ended(least, limit, gamma):
    given = [*game("Stumbling"), f"task.kwargs={{least:{least},most:99}}"]
    given += [f"task.max_steps={limit or 'null'}", "experiment.on_policy_minibatch_size=400"]
    given += ["experiment.on_policy_collected_frames_per_batch=400"]
    [row] = iterate(trainer_for(compose([*SMALL_BATCHES, *given])))
    assert row["gamma/agent"] == gamma
