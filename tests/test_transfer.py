"""One run's weights in another: `init_from`, `plays`, and `eval` on other tasks."""

import pytest
import torch
import yaml

import marltui
from marltui.errors import MarltuiError
from marltui.policy import load_policy
from tests.support import TINY, game, learning_only, marltui_json

NAVIGATION = ["task=vmas/navigation", *TINY]


def finished(name, *overrides):
    run = marltui.launch("experiment.max_n_iters=2", *overrides, name=name)
    run.wait()
    return run


def test_a_policy_from_three_agents_starts_eight_and_plays_on_other_tasks():
    source = finished("three", *NAVIGATION, "experiment.share_policy_params=false")
    given = ["init_from=three", "task.n_agents=8", "experiment.lr=0"]
    target = finished("eight", *NAVIGATION, *given, "experiment.share_policy_params=false")
    assert target.config()["init_from"] == "three@0001-i2"
    [said] = (x["message"] for x in target.events() if "starts from" in x["message"])
    assert "Taken: policy, critic.l1.mlp.2." in said
    assert "Afresh: critic.l1.mlp.0, the optimizers." in said

    seen, old, new = torch.rand(5, 18), *map(load_policy, ("three", "eight"))
    for agent, like in [("agent_1", "agent_1"), ("agent_5", "agent_2")]:
        assert new.outputs(agent, seen).equal(old.outputs(like, seen))
    on_eight = marltui_json("eval", "three", "task.n_agents=8")
    assert on_eight["metrics"] == target.evaluate()["metrics"]
    with pytest.raises(MarltuiError, match="doesn't fit group agents"):
        source.evaluate(overrides=["task.collisions=false"])
    with pytest.raises(MarltuiError, match=r"and not experiment\.lr"):
        source.evaluate(overrides=["experiment.lr=1"])
    with pytest.raises(MarltuiError, match="init_from=none: There is no run"):
        marltui.launch("init_from=none")


def test_a_warm_start_measures_a_random_policy_once():
    """Two agents with one greedy policy always match. At random, they do half of the time."""
    given = [*game("Match"), *TINY, "experiment.evaluation_episodes=200"]
    key = "eval_random_return/agent"
    assert not any(key in row for row in finished("cold", *given).metrics())
    first, second = finished("warm", *given, "init_from=cold").metrics()
    assert first[key] == pytest.approx(0.5, abs=0.1)
    assert key not in second


def test_a_run_keeps_the_opponent_that_it_began_with():
    source = finished("source", *TINY)
    run = finished("hunter", *TINY, "groups.agent.plays=source", "seed=1")
    against_it = run.evaluate()["metrics"]
    source.remove()
    assert run.evaluate()["metrics"] == against_it
    fork = run.fork("experiment.max_n_iters=3", name="fork")
    assert fork.wait()["groups"]["agent"]["plays"] == "source@0001-i2"
    assert load_policy("fork").agents == [f"adversary_{n}" for n in range(3)]


def test_a_curriculum_a_pool_and_auto_resume_and_replay_exactly(tmp_path):
    given = [*game("Crowd", "vmas"), *TINY, "task.max_steps=3", "experiment.pool_interval=400"]
    given += ["task.group_map={red:[a_0,a_1],blue:[a_2,a_3]}", "groups.blue.plays=past"]
    given += ["experiment.on_policy_collected_frames_per_batch=400", "experiment.max_n_iters=12"]
    given += [
        "experiment.on_policy_n_envs_per_worker=50",
        "experiment.on_policy_minibatch_size=200",
    ]
    given += ["experiment.share_policy_params=auto", "experiment.keep_checkpoints_num=null"]
    given += ["experiment.checkpoint_interval=2000"]
    schedule = [{"iteration": 4, "set": {"task.kwargs.wage": 2.0}}]
    (file := tmp_path / "own.yaml").write_text(f"schedule: {schedule}")
    run = marltui.launch(*given, config=file, name="whole")
    status = run.wait()
    assert [status["groups"]["red"][key] for key in ("share_policy_params", "auto")] == [
        False,
        True,
    ]
    [switch] = (x for x in run.events() if x["command"] and x["command"]["name"] == "share")
    assert switch["details"]["evidence"]["sharing/red/crowding"] > 4
    rows = [*map(learning_only, run.metrics())]

    fork = run.fork(at=5, name="resumed")
    file.write_text(yaml.safe_dump(run.config(replay=True), sort_keys=False))
    replayed = marltui.launch(config=file, name="replayed")
    for other in (fork, replayed):
        other.wait()
        assert [*map(learning_only, other.metrics())] == rows

    run.rollback()
    run.resume()
    red = run.wait()["groups"]["red"]
    assert [red["share_policy_params"], red["auto"]] == [True, False]
