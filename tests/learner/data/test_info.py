"""The numbers in `info`: in rows, summed by episode, and as a cost."""

from contextlib import closing

import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from tests.learner.support import collect, iterate, saved_and_loaded, trainer_for
from tests.support import EXAMPLES, SMALL_BATCHES, game

[_, TOLL] = game("Toll", "talking")
COSTS = TOLL.removeprefix("task.env=").replace("Toll", "Costs")
EVALUATING = ["experiment.evaluation=true", "experiment.evaluation_interval=1"]


def toll(*overrides):
    small = ["model.num_cells=[16]", "critic_model.num_cells=[16]", *SMALL_BATCHES]
    return trainer_for(compose(["task=pettingzoo/custom", TOLL, *small, *overrides]))


@pytest.mark.parametrize("steps", [2, 4, 12])
def test_an_episodes_sum_does_not_depend_on_where_batches_end(steps):
    frames = ["n_envs_per_worker=2", f"collected_frames_per_batch={2 * steps}", "minibatch_size=4"]
    given = [f"experiment.on_policy_{x}" for x in frames]
    rows = iterate(toll("task.kwargs.stay=3", *given, *EVALUATING), 6)
    for prefix, ended in (("", [x for x in rows if "episodes" in x]), ("eval_", rows)):
        assert len(ended) >= 2
        for row in ended:
            assert row[f"{prefix}sum_info/agents/time"] == (15 + 6) / 2
            assert row[f"{prefix}sum_info/agents/late"] == 7 / 2
            paid = row[f"{prefix}return/agents"]
            assert row[f"{prefix}sum_info/agents/cost"] == pytest.approx(2 * paid)


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_a_callback_gets_its_keys_in_rows_and_in_replay(algorithm):
    trainer = toll(f"algorithm={algorithm}", f"callbacks=[{COSTS}]")
    for row in iterate(trainer, 2):
        assert row["reward/agents/mean"] > 0
        assert row["custom/collected"] == row["custom/sampled"] == 0


def test_a_callback_sees_evaluations_steps():
    given = ["task.kwargs.stay=3", "experiment.evaluation_episodes=3"]
    envs = "experiment.on_policy_n_envs_per_worker=2"
    [row] = iterate(toll(f"callbacks=[{COSTS}]", *EVALUATING, *given, envs))
    assert row["custom/steps"] == pytest.approx(3 * (5 + 3) / 10)  # two rounds of five steps
    assert row["custom/time"] == 0


def test_a_resume_may_ask_for_other_keys(tmp_path):
    first = toll("algorithm=iql", f"callbacks=[{{name:{COSTS},kwargs:{{keys:[cost,time]}}}}]")
    second = toll("algorithm=iql", f"callbacks=[{{name:{COSTS},kwargs:{{keys:[late,cost]}}}}]")
    iterate(first, 2)
    second.load_state_dict(saved_and_loaded(first, tmp_path))
    old, new = (x.algorithms["agents"].replay for x in (first, second))
    assert new.rows.info["cost"][: len(new)].equal(old.rows.info["cost"][: len(old)])
    assert not new.rows.info["late"][: len(new)].any()
    assert "info's late is 0" in second.notices[-1]
    assert iterate(second)[0]["custom/sampled"] == 0


def test_a_key_that_the_env_lacks_is_named():
    trainer = toll(f"callbacks=[{{name:{COSTS},kwargs:{{keys:[cost,tim]}}}}]")
    iterate(trainer, 3)
    assert [x for x in trainer.notices if "'tim'" in x and "Did you mean time?" in x]
    with pytest.raises(UsageError, match=r"needs the number 'costs'.*Did you mean cost\?"):
        iterate(toll("algorithm=mappo_lagrangian", "algorithm.cost_key=costs"), 3)


@pytest.mark.parametrize("compiled", [True, False])
def test_vmas_gives_its_info_compiled_or_not(compiled):
    given = [f"experiment.compile_env={compiled}", *SMALL_BATCHES]
    given.append("algorithm.scale_mapping=biased_softplus_5.0")  # which speeds now and then
    with closing(trainer_for(compose(given, EXAMPLES / "speeding.yaml"))) as trainer:
        rows, grid = collect(trainer, 30).experience["agents"]
        assert trainer.simulator.compiled == compiled
    speeds = rows.view.observation["observation"][grid + 1][..., 2:4].norm(dim=-1)
    assert rows.info["cost"][grid].equal((speeds > 0.2).float())
    assert 0 < rows.info["cost"][grid].mean() < 1


def test_the_multiplier_by_hand():
    settings = [
        "algorithm.cost_limit=4",
        "algorithm.multiplier_lr=0.2",
        "algorithm.multiplier_gain=1",
    ]
    algorithm = toll("algorithm=mappo_lagrangian", *settings).algorithms["agents"]
    for cost, multiplier in ((8, 0.1 + 0.5), (None, 0.6), (4, 0.1), (1, 0), (5, 0.04 + 0.2)):
        algorithm.episode_metrics = {} if cost is None else {"sum_info/agents/cost": cost}
        algorithm.move_multiplier()
        assert algorithm.multiplier == pytest.approx(multiplier)


def test_lagrangian_holds_a_limit_that_mappo_exceeds():
    sizes = ["n_envs_per_worker=10", "collected_frames_per_batch=200", "minibatch_size=100"]
    given = [f"experiment.on_policy_{x}" for x in (*sizes, "n_minibatch_iters=2")]
    given.append("experiment.lr=5e-3")

    def cost(*overrides):
        rows = iterate(toll(*given, *overrides), 40)[-20:]
        return torch.tensor([x["sum_info/agents/cost"] for x in rows]).mean()

    assert cost("algorithm=mappo") > 9
    held = cost("algorithm=mappo_lagrangian", "algorithm.cost_limit=3")
    assert held == pytest.approx(3, abs=0.7)
