"""JaxMARL's envs. Each compiles for seconds, so the tests share as few as they can."""

from contextlib import closing

import numpy as np
import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError
from marltui.learner.data.collection import Collector
from marltui.learner.data.evaluation import evaluate
from marltui.learner.data.experience import Decision
from marltui.learner.data.inputs import Inputs
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.factory import make_env
from tests.learner.support import (
    assert_identical,
    collect,
    iterate,
    make_trainer,
    saved_and_loaded,
    weights_of,
)
from tests.support import game

CPU = torch.device("cpu")
SMAX = ["task=jaxmarl/smax", "task.map=3m", "task.kwargs.max_steps=16"]
OVERCOOKED = ["task=jaxmarl/overcooked_v2", "task.kwargs={max_steps:15,random_reset:true}"]
RELAY = ["task=jaxmarl/custom", game("Relay", "jax")[1]]


def script(time, env, place, allowed):
    """In SMAX, env 0 runs about until its time is up, and the others charge and shoot."""
    options = np.flatnonzero(allowed)
    if len(allowed) != 8:
        return options[(time * time // 3 + env + 2 * place) % len(options)]
    if env == 0:
        return options[-1] if len(options) == 1 else 3 if time < 3 else 4
    shots = options[options > 4]
    return shots[0] if len(shots) else options[0] if len(options) == 1 else 4 if env % 2 else 1


class Scripted:
    device, rnn_state_size, info_in_rows = CPU, 0, []

    def __init__(self, spec, config):
        self.spec, self.actions, self.time = spec, ActionSpace(spec, CPU), 0
        self.inputs = Inputs(spec, config, self.actions)

    def act(self, view, rnn_state, acting):
        allowed = self.actions.allowed(view.action_mask)["action"].numpy()
        action = torch.tensor(
            [[script(self.time, n, *x) for x in enumerate(own)] for n, own in enumerate(allowed)]
        )
        self.time += 1
        return Decision({"action": action}, action * 0.0, rnn_state), rnn_state


def their_env(task):
    import jaxmarl
    from jaxmarl.environments.smax import map_name_to_scenario

    if task == SMAX:
        env = jaxmarl.make("HeuristicEnemySMAX", scenario=map_name_to_scenario("3m"), max_steps=16)
        return env, env.get_avail_actions
    if task == OVERCOOKED:
        env = jaxmarl.make("overcooked_v2", max_steps=15, random_reset=True)
        return env, lambda state: dict.fromkeys(env.agents, np.ones(6))
    return (env := jaxmarl.make("hanabi")), env.get_legal_moves


@pytest.mark.parametrize("task", [SMAX, OVERCOOKED, ["task=jaxmarl/hanabi"]], ids=lambda x: x[0])
def test_what_is_stored_is_what_jaxmarls_own_loop_gives(task):
    config, n_envs, n_steps = compose(task), 6, 40
    with closing(make_env(config, n_envs, 0, CPU, training=True)) as ours:
        [(name, spec)] = ours.groups.items()
        collector = Collector(ours, {name: Scripted(spec, config)})
        keys = np.array(ours._carry.playing.key)
        batch = collector.collect(n_steps, lambda: None)
        pictures = ours.render()
    import jax

    (rows, grid), (env, masks) = batch.experience[name], their_env(task)
    reset, step, masks = map(jax.jit, (env.reset, env.step_env, masks))
    ends, wins, paid_dead = [], [], 0

    def assert_shows(row, seen, state):
        for place, agent in enumerate(env.agents):
            stored = rows.view.observation["observation"][row, place]
            np.testing.assert_allclose(stored, seen[agent], atol=1e-4)
            if task != OVERCOOKED:
                np.testing.assert_equal(rows.view.action_mask[row, place].numpy(), state[agent])
        if task == SMAX:
            np.testing.assert_allclose(rows.view.state["state"][row, 0], seen["world_state"], 1e-4)

    for number, key in enumerate(keys):
        age = 0
        for time, row in enumerate(grid[number].tolist()):
            if not age:
                seen, state = reset(jax.random.fold_in(key, 0))
            assert_shows(row, seen, allowed := jax.device_get(masks(state)))
            actions = {x: script(time, number, n, allowed[x]) for n, x in enumerate(env.agents)}
            age += 1
            seen, state, rewards, dones, _ = step(jax.random.fold_in(key, age), state, actions)
            assert rows.decision.action["action"][row].tolist() == [*actions.values()]
            np.testing.assert_allclose(rows.reward[row], [rewards[x] for x in env.agents], 1e-5)
            assert rows.live[row].all()
            assert_shows(row + 1, seen, jax.device_get(masks(state)))
            assert rows.is_step[row + 1] == (not dones["__all__"] and time < n_steps - 1)
            is_decided = task != OVERCOOKED
            if task == SMAX:
                alive = np.array(state.state.unit_alive)
                is_decided = not (alive[:3].any() and alive[3:].any())
                paid_dead += any(dones[x] and rewards[x] > 0 for x in env.agents)
            assert rows.terminated[row].tolist() == [dones["__all__"] and is_decided] * len(actions)
            if dones["__all__"]:
                ends.append(is_decided)
                wins.append(float(rewards[env.agents[0]] >= 1))
                age, key = 0, jax.random.split(key)[0]

    assert len(ends) >= 2 * n_envs
    assert (pictures is None) == (task == ["task=jaxmarl/hanabi"])
    if task == SMAX:
        assert {*ends} == {True, False}
        assert {*wins} == {0, 1}
        assert paid_dead
        steps = batch.episodes.steps
        assert steps.info[name]["won"][steps.over].tolist() == [[x] * 3 for x in wins]


def test_smax_is_scored_by_its_win_rate_unless_the_user_says_otherwise():
    assert compose(SMAX).experiment.score == "final_info/ally/won"
    assert compose([*SMAX, "experiment.score=null"]).experiment.score is None
    grouped = compose([*SMAX, "task.group_map={a:[ally_0],b:[ally_1,ally_2]}"])
    assert grouped.experiment.score == "final_info/a/won"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (["task=jaxmarl/smax", "task.map=2s3x"], "Did you mean 2s3z"),
        (["task=jaxmarl/smax", "task.kwargs.max_step=3"], "Did you mean max_steps"),
        (["task=jaxmarl/overcooked_v2", "task.layout=cramped"], "Did you mean cramped_room"),
        (["task=jaxmarl/hanabi", "task.num_agents=6"], "from 2 to 5"),
        ([*RELAY, "task.kwargs.fault=mask"], "runner's mask has 3 flags, for 2 actions"),
        ([*RELAY, "task.kwargs.fault=dones"], "no '__all__'"),
        ([*RELAY, "experiment.envs_per_process=1"], "can't part them"),
    ],
)
def test_bad_settings_and_envs_are_named(override, words):
    with pytest.raises(MarltuiError, match=words):
        make_trainer(*override)


def test_the_users_env_gives_its_masks_state_and_info():
    trainer = make_trainer(*RELAY)
    rows, grid = collect(trainer).experience["agents"]
    assert rows.view.observation["observation"][grid[0], 0].equal(torch.eye(5)[:4])
    last = grid[0, -1]
    assert rows.view.observation["observation"][last + 1, 1].tolist() == pytest.approx(
        [0.4, 0.4, 0, 0, 0]
    )
    assert rows.view.state["state"][last + 1].item() == 4
    assert not rows.terminated.any()
    [row] = iterate(trainer)
    assert row["return/agents/runner"] == row["return/agents/coach"] == 4
    assert row["final_info/agents/time"] == 4
    assert row["final_info/agents/each"] == 3.5
    assert 0 < row["info/agents/luck"] < 1


@pytest.mark.parametrize(
    ("overrides", "terminated"),
    [(["task.kwargs.ends_at=3"], True), (["task.max_steps=3"], False)],
)
def test_only_an_end_before_the_time_limit_terminates(overrides, terminated):
    rows, grid = collect(make_trainer(*RELAY, *overrides)).experience["agents"]
    assert rows.terminated[grid[0, :3], 1].tolist() == [False, False, terminated]
    assert not rows.is_step[grid[0, 2] + 1]


def test_a_wrapper_is_stepped_through_its_own_step():
    trainer = make_trainer("task=jaxmarl/custom", game("wrapped", "jax")[1])
    [row] = iterate(trainer)
    assert row["final_info/agents/returned_episode_returns"] == row["return/agents"] == 4
    assert "its time limit counts as a termination" in trainer.notices[-1]


@pytest.mark.parametrize("algorithm", ["mappo", "iql"])
def test_shaping_trains_at_its_annealed_weight_and_is_in_no_return(algorithm):
    frames = 2 * make_trainer(*RELAY).config.frames_per_iteration
    curve = f"anneal=[{{key:experiment.reward_shaping,to:0,end:{frames}}}]"
    given = [f"algorithm={algorithm}", "experiment.normalize_rewards=false", curve]
    trainer = make_trainer(*RELAY, *given)
    group = trainer.algorithms["agents"]
    for trained_on in ([11, 21], [6, 11], [1, 1]):
        [row] = iterate(trainer)
        assert (row["return/agents"], row["reward/agents/shaping"]) == (4, trained_on[1] - 1)
        rows = group.recent if group.replay is None else group.replay.rows
        assert group.rewards(rows).reward.flatten(0, -2)[0].tolist() == trained_on
    played = evaluate(trainer.config, trainer.algorithms, 3, 0, CPU)
    assert played.returns() == {"agents": [4, 4, 4]}


@pytest.mark.parametrize("algorithm", ["mappo", "qmix"])
def test_a_resume_is_exact(algorithm, tmp_path):
    given = [*RELAY, "task.max_steps=3", f"algorithm={algorithm}"]
    unbroken, resumed = make_trainer(*given), make_trainer(*given)
    iterate(unbroken)
    resumed.load_state_dict(saved_and_loaded(unbroken, tmp_path))
    assert iterate(resumed, 2) == iterate(unbroken, 2)
    assert_identical(*(weights_of(x.algorithms["agents"]) for x in (resumed, unbroken)))


def test_tensors_are_jaxs_own_memory():
    env = make_trainer(*RELAY).collector.env
    seen = env.reset_all()["agents"].observation["observation"]
    theirs = env._carry.playing.views["agents"].observation["observation"]
    assert seen.data_ptr() == theirs.unsafe_buffer_pointer()
