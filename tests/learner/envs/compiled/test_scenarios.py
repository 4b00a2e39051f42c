"""Compiled envs play the game that VMAS plays, or say what stands in the way."""

import sys

import pytest
import torch

from marltui.learner.envs.compiled import factory
from marltui.learner.envs.compiled.factory import make_compiled
from marltui.learner.envs.compiled.variant import random_actions
from marltui.learner.envs.vmas import VmasEnvs
from tests.learner.envs.compiled.support import make, marked_line, own, reset_alike, rightwards


def count_vmas_steps(env, monkeypatch):
    steps, advance = [], env.advance
    monkeypatch.setattr(env, "advance", lambda actions: steps.append(1) or advance(actions))
    return steps


def play_both(overrides, n_steps, monkeypatch, continuous=True, act=random_actions, n_envs=19):
    """Returns how many of the compiled env's steps VMAS took or replayed."""
    compiled, plain = (
        make(kind, overrides, continuous, n_envs, audited=False)
        for kind in (make_compiled, VmasEnvs)
    )
    assert compiled.notices == plain.notices
    in_vmas, is_noisy = count_vmas_steps(compiled, monkeypatch), own("Noisy")[1] in overrides
    for _ in range(n_steps):
        actions = act(plain)
        (outcomes, over), expected = compiled.step(actions), plain.step(actions)
        torch.testing.assert_close((outcomes, over), expected, rtol=1e-4, atol=1e-4, equal_nan=True)
        if over.all() and is_noisy:
            torch.testing.assert_close(*reset_alike(compiled, plain, over))
        elif over.all():
            torch.testing.assert_close(compiled.reset(over), plain.reset(over))
    return len(in_vmas)


@pytest.mark.parametrize(
    ("scenario", "continuous"),
    [
        ("balance", True),
        ("simple_tag", True),
        ("simple_tag", False),
        ("simple_speaker_listener", False),  # whose resets choose a goal in Python
        ("dispersion", True),
        ("wind_flocking", True),
    ],
)
def test_whole_episodes_are_as_in_vmas(scenario, continuous, monkeypatch):
    overrides = [f"task=vmas/{scenario}", "task.max_steps=8"]
    assert play_both(overrides, 40, monkeypatch, continuous) <= 4


@pytest.mark.parametrize(
    ("overrides", "n_envs"),
    [
        (["task=vmas/navigation", "task.n_agents=4", "task.agent_radius=0.2"], 1),
        (["task=vmas/transport"], 1),
        (["task=vmas/give_way"], 10),
        (own("Touching"), 1),
        (own("Touching"), 10),
    ],
    ids=["navigation", "transport", "give_way", "own, one env", "own, ten envs"],
)
def test_pairs_are_passed_over_just_when_vmas_does_so(overrides, n_envs, monkeypatch):
    assert play_both([*overrides, "task.max_steps=30"], 150, monkeypatch, n_envs=n_envs) == 2


def test_noise_is_the_very_noise_that_vmas_would_draw(monkeypatch):
    assert play_both([*own("Noisy"), "task.max_steps=8"], 20, monkeypatch) <= 2


def test_a_rare_draw_that_python_branches_on_is_not_drawn_again(monkeypatch):
    assert 2 < play_both([*own("Lottery"), "task.max_steps=null"], 400, monkeypatch) < 30


def test_vmas_takes_over_at_a_branch_that_no_trace_saw(monkeypatch):
    overrides = [*own("Cliff"), "task.max_steps=null"]
    assert 5 < play_both(overrides, 100, monkeypatch, act=rightwards) < 50


def test_a_value_that_is_changed_between_batches_is_seen(monkeypatch):
    env = make(make_compiled, own("Walk"))
    for _ in range(2):
        env.step(rightwards(env))
    env.end_batch()
    monkeypatch.setattr(sys.modules[type(env.simulator.scenario).__module__], "WAGE", 0.0)
    env.begin_batch(200, is_last=False)
    for _ in range(200):
        assert not env.step(rightwards(env))[0]["agents"].reward.any()
    assert env.uncompiled_because == "compiled_games.WAGE isn't as it was compiled"
    assert env.uncompiled_because in env.notices["compiled"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Attribute", "a step changes scenario.time, which isn't a tensor"),
        ("Global", "a step changes compiled_games.CALLS"),
        ("OnTheClass", "a step changes OnTheClass.seen[0]"),
        ("Counter", "a step changes scenario.clock"),
        ("Closure", "a step changes scenario.post_step.time"),
        ("Generator", "a step changes scenario.chance"),
        ("PythonsRandom", "draws random numbers outside torch"),
        ("Relative", "mixes the numbers of different envs"),
        ("Numpy", "leave torch, through numpy"),
        ("Loop", "reads one env's value"),
        ("Branch", "branches on a tensor's values"),
        ("TouchingAssigns", "assigns a value only if two bodies are near"),
        ("Census", "how many numbers a mask selects"),
    ],
)
def test_what_a_trace_would_freeze_is_caught_with_its_line(name, cause):
    env = make(make_compiled, own(name))
    assert cause in env.notices["compiled"]
    assert env.notices["compiled"].endswith(f"{marked_line(name)}.")
    assert env.step(random_actions(env))[0]["agents"].reward.shape == (19, 2)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Crowded", "reward/agents depends on the number of envs"),
        ("PaysLate", "reward/agents depends on the number of envs"),
        ("FreshGenerator", "reward/agents"),
        ("CrashesTheCompiler", "the process that was compiling it died"),
    ],
)
def test_what_no_one_kernel_could_play_runs_in_vmas(name, cause):
    env = make(make_compiled, own(name))
    assert type(env) is VmasEnvs
    assert cause in env.uncompiled_because


def test_a_kernel_that_cannot_be_loaded_leaves_the_run_to_vmas(monkeypatch):
    make(make_compiled, own("Walk"))
    monkeypatch.setattr("marltui.learner.envs.compiled.kernel.function_in", None)
    assert "TypeError" in make(make_compiled, own("Walk")).uncompiled_because


def test_a_passing_failure_is_not_cached(traced_anew, monkeypatch, tmp_path):
    def out_of_memory(*_):
        raise MemoryError

    monkeypatch.setenv("MARLTUI_CACHE", str(tmp_path))
    with monkeypatch.context() as meanwhile:
        meanwhile.setattr("marltui.learner.machine_code._assemble", out_of_memory)
        assert "MemoryError" in make(make_compiled, own("Walk")).uncompiled_because
    for _ in ("an empty cache", "a damaged one"):
        factory.traced.clear()  # as in a new process
        assert make(make_compiled, own("Walk")).uncompiled_because is None
        for file in tmp_path.glob("kernels/*.bin"):
            file.write_bytes(file.read_bytes()[:-99])


def test_tracing_leaves_the_scenarios_globals_alone(traced_anew):
    module = sys.modules[type(make(VmasEnvs, own("Global")).simulator.scenario).__module__]
    before = module.CALLS
    make(make_compiled, own("Global"))
    assert before == module.CALLS


@pytest.mark.parametrize("name", ["WageFromOutside", "WageFromACache"])
def test_a_kernel_is_cached_by_what_it_computes(name, traced_anew, monkeypatch):
    module = sys.modules[type(make(VmasEnvs, own(name)).simulator.scenario).__module__]
    for wage in (1, 5):
        monkeypatch.setenv("WAGE", str(wage))
        factory.traced.clear(), module.looked_up_wage.cache_clear()  # as in a new process
        env = make(make_compiled, own(name), audited=False)
        rewards = [env.step(rightwards(env))[0]["agents"].reward for _ in range(4)]
        assert (env.uncompiled_because, torch.stack(rewards).unique().tolist()) == (None, [wage])


def play_with_resets(env, n_steps):
    """Envs start at different places, so they finish at different steps."""
    starts, ends = [], torch.zeros(env.n_envs)
    for _ in range(n_steps):
        outcomes, over = env.step(rightwards(env))
        info, ends = outcomes["agents"].info, ends + over
        if over.any():
            seen = env.reset(over)["agents"].observation["observation"]
            assert seen[~over].equal(outcomes["agents"].view.observation["observation"][~over])
            starts.append(seen[over])
    return torch.cat(starts), ends, info


def test_envs_that_end_early_get_fresh_starts_and_keep_what_a_reset_keeps(monkeypatch):
    env = make(make_compiled, [*own("Veteran"), "task.kwargs.finish=0.2"], audited=False)
    monkeypatch.setattr(env.simulator, "reset_at", None)
    starts, _, info = play_with_resets(env, 200)
    assert len(starts[..., :2].unique()) > 0.99 * starts[..., :2].numel() > 1000
    assert starts[..., :2].mean() == pytest.approx(0.05, abs=0.003)
    assert not starts[..., 2:].any()
    assert info["age"].unique().tolist() == [200]
    assert env.notices == {}


def test_a_reset_that_depends_on_the_past_is_left_to_the_scenario():
    env = make(make_compiled, [*own("Curriculum"), "task.kwargs.finish=0.2"])
    _, ends, _ = play_with_resets(env, 30)
    assert env.step(rightwards(env))[0]["agents"].info["level"][:, 0].equal(2 + ends)
    assert "after a reset, scenario.level depends on the episode before" in env.notices["resets"]
