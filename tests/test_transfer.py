"""One run's weights in another: `init_from`, `plays`, and `eval` on other tasks."""

import pytest
import torch
import yaml

import marltui
from marltui.client.inheritance import like_its_sources
from marltui.config.composing.compose import compose
from marltui.config.composing.validation import validate
from marltui.errors import MarltuiError
from marltui.policy import load_policy
from marltui.runs.sources import find_source
from tests.support import SMALL_BATCHES, TINY, game, learning_only, marltui_json, stored_run

NAVIGATION = ["task=vmas/navigation", *TINY]


def finished(name, *overrides):
    run = marltui.launch("experiment.max_n_iters=2", *overrides, name=name)
    run.wait()
    return run


def test_a_policy_from_three_agents_starts_eight_and_plays_on_other_tasks():
    fixed_inputs = "experiment.normalize_observations=false"  # or they would move without any lr
    source = finished("three", *NAVIGATION, fixed_inputs, "experiment.share_policy_params=false")
    given = ["init_from=three", "task.n_agents=8", "experiment.lr=0", fixed_inputs]
    target = finished("eight", *NAVIGATION, *given, "experiment.share_policy_params=false")
    assert target.config()["init_from"].startswith("three@0001-i2+")
    [said] = (x["message"] for x in target.events() if "starts from" in x["message"])
    assert "Taken: policy." in said
    assert "Afresh: critic.l1.mlp.0, critic.l1.mlp.2, the optimizers." in said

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


def test_further_agents_take_the_ids_that_the_policy_knows_in_turn():
    given = [*NAVIGATION, "algorithm=vdn", "experiment.normalize_observations=false"]
    finished("three", *given)
    target = finished("five", *given, "init_from=three", "task.n_agents=5", "experiment.lr=0")
    seen, old, new = torch.rand(5, 18), *map(load_policy, ("three", "five"))
    assert not old.outputs("agent_0", seen).equal(old.outputs("agent_1", seen))
    for agent, like in [("agent_2", "agent_2"), ("agent_4", "agent_1")]:
        torch.testing.assert_close(new.outputs(agent, seen), old.outputs(like, seen))
    on_five = marltui_json("eval", "three", "task.n_agents=5")
    assert on_five["metrics"] == target.evaluate()["metrics"]


def notices(run):
    return " ".join(event["message"] for event in run.events() if event["kind"] == "notice")


def test_another_algorithms_weights_compute_the_same_unless_the_user_says_otherwise():
    tuned = [*SMALL_BATCHES, "task=vmas/navigation", "task.max_steps=4"]
    own = ["model.num_cells=[16]", "algorithm.use_tanh_normal=false", "experiment.frame_stack=2"]
    own += ["model.activation_class=torch.nn.ReLU"]
    finished("ppo", *tuned, *own, "algorithm=mappo", "experiment.normalize_observations=false")
    given = [*tuned, "algorithm=masac", "init_from=ppo", "experiment.lr=0"]
    run, seen = finished("sac", *given), 3 * torch.rand(5, 18)
    old, new = (load_policy(name).player().act({"agent_0": seen}) for name in ("ppo", "sac"))
    assert new["agent_0"].equal(old["agent_0"])
    config = run.config()
    assert config["critic_model"]["activation_class"] == "torch.nn.ReLU"  # SAC's own default
    assert not any(each.startswith("model.") for each in config["tuned"])
    assert "model.activation_class=torch.nn.ReLU" in notices(run)
    assert "don't compute" not in notices(run)

    # It is the default, and still the user's.
    run = finished("own", *given, "algorithm.use_tanh_normal=true")
    assert run.config()["algorithm"]["use_tanh_normal"] is True
    assert "trained with algorithm.use_tanh_normal=false (here true)." in notices(run)


def test_each_group_takes_the_settings_of_its_own_source():
    source = finished("source", *TINY, "groups.agent.model.activation_class=torch.nn.ELU")
    sources = dict.fromkeys(["init_from", "groups.agent.init_from"], find_source(source.id))
    for key, found in sources.items():
        config = like_its_sources(stored_run(key), compose([*TINY, f"{key}=source"]), {key: found})
        kinds = [config.for_group(x).model.activation_class for x in ("agent", "adversary")]
        assert kinds == ["torch.nn.ELU", "torch.nn.Tanh"]
    stored = validate(compose([*TINY, "init_from=source"]).plain())  # as a fork's is
    assert like_its_sources(stored_run("fork"), stored, sources) == stored


def test_a_warm_start_measures_a_random_policy_once():
    """Two agents with one greedy policy always match. At random, they do half of the time."""
    given = [*game("Match"), *TINY, "experiment.evaluation_episodes=200"]
    key = "eval_random_return/agent"
    assert not any(key in row for row in finished("cold", *given).metrics())
    warm = finished("warm", *given, "init_from=cold")
    assert warm.events()[0]["message"].endswith(", from another run's weights")
    first, second = warm.metrics()
    assert first[key] == pytest.approx(0.5, abs=0.1)
    assert key not in second


def test_a_run_keeps_the_opponent_that_it_began_with():
    source = finished("source", *TINY)
    run = finished("hunter", *TINY, "groups.agent.plays=source", "seed=1")
    against_it = run.evaluate()["metrics"]
    source.remove()
    assert run.evaluate()["metrics"] == against_it
    fork = run.fork("experiment.max_n_iters=3", name="fork")
    assert fork.wait()["groups"]["agent"]["plays"].startswith("source@0001-i2+")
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
