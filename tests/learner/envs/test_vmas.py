import pytest
import torch

from marltui.config.sections import catalog
from marltui.errors import UsageError
from marltui.learner.checkpoints.serialization import load_state, save_state
from marltui.learner.envs.compiled.factory import make_compiled
from marltui.learner.envs.vmas import VmasEnvs
from tests.learner.envs.compiled.support import make, own, rightwards
from tests.learner.support import collect, iterate, make_trainer, saved_and_loaded
from tests.support import game

SCENARIOS = [
    task for task in catalog.options("task") if task.startswith("vmas/") and "custom" not in task
]


@pytest.mark.parametrize("task", SCENARIOS)
def test_every_scenario_trains_and_goes_on_exactly_from_a_checkpoint(task, tmp_path):
    # Saved in the middle of the second episode, and compared into the third.
    overrides = [f"task={task}", "task.max_steps=3", "experiment.on_policy_n_minibatch_iters=1"]
    overrides.append("experiment.compile_env=false")
    unbroken = make_trainer(*overrides)
    iterate(unbroken)
    state = saved_and_loaded(unbroken, tmp_path)
    expected = iterate(unbroken)

    resumed = make_trainer(*overrides)
    resumed.load_state_dict(state)
    assert iterate(resumed) == expected


def test_a_return_is_the_sum_of_its_episodes_rewards_across_batches():
    trainer = make_trainer("task=vmas/navigation", "task.max_steps=5")
    first, second = collect(trainer, steps=3), collect(trainer, steps=3)
    rewards = [
        rows.reward[grid] for rows, grid in (b.experience["agents"] for b in (first, second))
    ]
    assert len(first.episodes.steps.ended("agents")) == 0
    torch.testing.assert_close(
        second.episodes.steps.ended("agents"), torch.cat(rewards, 1)[:, :5].sum(1)
    )


def test_a_group_map_regroups_the_agents():
    trainer = make_trainer(
        "task=vmas/navigation", "task.group_map={a:[agent_2,agent_0],b:[agent_1]}"
    )
    [row] = iterate(trainer)
    assert row["return/a"] == pytest.approx((row["return/a/agent_0"] + row["return/a/agent_2"]) / 2)
    assert row["return/b"] == row["return/b/agent_1"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.group_map={a:[adversary_0]}", "leaves out adversary_1, adversary_2, agent_0"),
        ("task.kwargs.wind=3", "takes no argument wind"),
    ],
)
def test_a_task_that_cannot_be_built_says_why(override, message):
    with pytest.raises(UsageError, match=message):
        make_trainer(override)


@pytest.mark.parametrize("is_older", [False, True])
def test_views_are_views_again_after_a_checkpoint(is_older, tmp_path):
    def without_views(node):
        if isinstance(node, dict) and "view" in node:
            return node["view"].as_strided(*node["as"]).clone()
        if isinstance(node, dict):
            return {key: without_views(x) for key, x in node.items() if key != "has_views"}
        return [*map(without_views, node)] if isinstance(node, list) else node

    saved, resumed = (make(VmasEnvs, own("TargetIsAView")) for _ in range(2))
    saved.step(rightwards(saved))
    state = saved.state_dict()
    save_state(without_views(state) if is_older else state, tmp_path)
    resumed.load_state_dict(load_state(tmp_path))
    assert resumed.simulator.scenario.table.equal(saved.simulator.scenario.table)
    assert resumed.step(rightwards(resumed))[0]["agents"].reward.unique().tolist() == [1]


@pytest.mark.parametrize("n_envs", [1, 3])
def test_unequal_agents_have_their_own_spaces_whatever_the_number_of_envs(n_envs):
    env = make(make_compiled, [*game("Unequal", "vmas"), "task.kwargs.extra=1"], n_envs=n_envs)
    group = env.groups["agents"]
    assert group.action["action"].high.tolist() == [[1, 1], [0.5, 0.5]]
    assert [own.observation["observation"] for own in group.own.values()] == [(2,), (3,)]
    for _ in range(3):
        assert env.step(rightwards(env))[0]["agents"].reward.tolist() == [[1, 0.5]] * n_envs
    assert env.uncompiled_because is None
