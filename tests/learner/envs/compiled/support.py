"""Compiled envs beside VMAS's own."""

from pathlib import Path

import torch

from marltui.config.composing.compose import compose
from marltui.learner.envs.compiled.variant import random_actions
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.tensors import map_tensors
from tests.support import TINY

GAMES = Path(__file__).parents[3] / "games" / "compiled_games.py"
BRIEF = [*TINY, "experiment.final_episodes=0"]


def own(name, file=GAMES):
    return ["task=vmas/custom", f"task.env={file}:{name}"]


def make(kind, overrides, continuous=True, n_envs=19, audited=True):
    """Unless it is `audited`, VMAS replays only a kernel's first step."""
    torch.manual_seed(0)
    env = kind(EnvSettings(compose(overrides).task, n_envs, 5, torch.device("cpu"), continuous))
    if not audited and hasattr(env, "sample"):
        never = {"opening_left": 0, "next_step": 1e9, "next_episode": 1e9}
        env.sample.load_state_dict(env.sample.state_dict() | never)
    env.reset_all()
    return env


def reset_alike(compiled, plain, over):
    """VMAS is given the random numbers behind a start that came from the pool, and its look."""
    views, pool = compiled.reset(over), getattr(compiled, "_pool", None)
    if not (pool and pool.n_fillings):
        return views, plain.reset(over)
    for index in over.nonzero().flatten().tolist():
        with pool.same_draws(index):
            plain.begin_episodes([index])
    plain.set_random_state(compiled._draw_for_a_look(compiled._runner, compiled.sample.steps)[0])
    expected = plain.observe()
    plain.set_random_state(compiled.get_random_state())
    return views, expected


def rightwards(env):
    return map_tensors(torch.ones_like, random_actions(env))


def marked_line(name):
    """The first line of that scenario which ends in `# here`."""
    lines = list(enumerate(GAMES.read_text().splitlines(), 1))
    start = next(n for n, line in lines if line.startswith(f"class {name}("))
    number = next(n for n, line in lines[start:] if line.endswith("# here"))
    return f"(at compiled_games.py, line {number})"
