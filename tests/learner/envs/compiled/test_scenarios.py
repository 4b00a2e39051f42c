"""Compiled envs play the game that VMAS plays, or say what stands in the way."""

import sys
from pathlib import Path

import pytest
import torch

from marltui.config.compose import compose
from marltui.learner.envs.compiled.checks import random_actions
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import map_tensors

GAMES = Path(__file__).parents[3] / "games" / "compiled_games.py"


def own(name):
    return ["task=vmas/custom", f"task.env={GAMES}:{name}"]


def make(kind, overrides, continuous=True, n_envs=19):
    torch.manual_seed(0)
    env = kind(EnvSettings(compose(overrides).task, n_envs, 5, torch.device("cpu"), continuous))
    env.reset_all()
    return env


def rightwards(env):
    return map_tensors(torch.ones_like, random_actions(env))


def count_vmas_steps(env, monkeypatch):
    steps, advance = [], env.advance
    monkeypatch.setattr(env, "advance", lambda actions: steps.append(1) or advance(actions))
    return steps


def play_both(overrides, n_steps, monkeypatch, continuous=True, act=random_actions):
    """Returns how many of the compiled env's steps VMAS took."""
    compiled, plain = (make(x, overrides, continuous) for x in (CompiledVmasEnvs, VmasEnvs))
    assert compiled.notices == plain.notices
    in_vmas = count_vmas_steps(compiled, monkeypatch)
    for _ in range(n_steps):
        actions = act(plain)
        (outcomes, over), expected = compiled.step(actions), plain.step(actions)
        torch.testing.assert_close((outcomes, over), expected, rtol=1e-4, atol=1e-4, equal_nan=True)
        if over.all():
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
    assert play_both(overrides, 40, monkeypatch, continuous) <= 2


def test_noise_is_the_very_noise_that_vmas_would_draw(monkeypatch):
    assert play_both([*own("Noisy"), "task.max_steps=8"], 20, monkeypatch) == 1


def test_a_rare_draw_that_python_branches_on_is_not_drawn_again(monkeypatch):
    assert 2 < play_both([*own("Lottery"), "task.max_steps=null"], 400, monkeypatch) < 30


def test_vmas_takes_over_at_a_branch_that_no_trace_saw(monkeypatch):
    overrides = [*own("Cliff"), "task.max_steps=null"]
    assert 5 < play_both(overrides, 100, monkeypatch, act=rightwards) < 50


def test_a_value_that_is_changed_between_batches_is_seen(monkeypatch):
    env = make(CompiledVmasEnvs, own("Walk"))
    for _ in range(2):
        env.step(rightwards(env))
    env.end_batch()
    monkeypatch.setattr(sys.modules[type(env.simulator.scenario).__module__], "WAGE", 0.0)
    for _ in range(200):
        assert not env.step(rightwards(env))[0]["agents"].reward.any()
    assert "compiled_games.WAGE isn't as it was compiled" in env.notices["compiled"]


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
        ("Census", "how many numbers a mask selects"),
    ],
)
def test_what_a_trace_would_freeze_is_caught_with_its_line(name, cause):
    lines = list(enumerate(GAMES.read_text().splitlines(), 1))
    start = next(n for n, line in lines if line.startswith(f"class {name}("))
    number = next(n for n, line in lines[start:] if line.endswith("# here"))
    env = make(CompiledVmasEnvs, own(name))
    assert cause in env.notices["compiled"]
    assert env.notices["compiled"].endswith(f"(at compiled_games.py, line {number}).")
    assert env.step(random_actions(env))[0]["agents"].reward.shape == (19, 2)


def test_the_check_catches_a_kernel_that_is_wrong_for_other_envs():
    assert (
        "the kernel's reward/agents was off by"
        in make(CompiledVmasEnvs, own("Crowded")).notices["compiled"]
    )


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
    env = make(CompiledVmasEnvs, [*own("Veteran"), "task.kwargs.finish=0.2"])
    monkeypatch.setattr(env.simulator, "reset_at", None)
    starts, _, info = play_with_resets(env, 200)
    assert len(starts[..., :2].unique()) > 0.99 * starts[..., :2].numel() > 1000
    assert starts[..., :2].mean() == pytest.approx(0.05, abs=0.003)
    assert not starts[..., 2:].any()
    assert info["age"].unique().tolist() == [200]
    assert env.notices == {}


def test_a_reset_that_depends_on_the_past_is_left_to_the_scenario():
    env = make(CompiledVmasEnvs, [*own("Curriculum"), "task.kwargs.finish=0.2"])
    _, ends, _ = play_with_resets(env, 30)
    assert env.step(rightwards(env))[0]["agents"].info["level"][:, 0].equal(2 + ends)
    assert "after a reset, scenario.level depends on the episode before" in env.notices["resets"]
