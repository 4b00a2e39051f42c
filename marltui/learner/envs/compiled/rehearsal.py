"""A few audited steps and resets with random actions, so that a launch can say what holds."""

from dataclasses import replace

import torch

from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.variant import Compiled, random_actions
from marltui.learner.envs.grouped import EnvSettings

STEPS, STEPS_AN_ACTION, MOST_MISSES = 12, 4, 3
RESET_EVERY = 5
"""Two envs are reset after every so many steps."""


def rehearse(compiled: Compiled, settings: EnvSettings) -> None:
    """If only the pool of starts is wrong, the kernel stays, and the scenario does the resets."""
    settings = replace(settings, seed=2, device=torch.device("cpu"), training=True)
    env, misses = CompiledVmasEnvs(settings, compiled), []
    env.reset_all()
    for step in range(STEPS):
        if step % STEPS_AN_ACTION == 0:
            actions = random_actions(env)
        env.latest_miss = None
        env.step(actions)
        misses += [env.latest_miss] * bool(step and env.latest_miss)
        if compiled.variants[0].observe and (step + 1) % RESET_EVERY == 0:
            try:
                env.reset(torch.randperm(env.n_envs) < (2 if env.n_envs > 2 else 1))
            except DifferenceError as error:
                compiled.slow_resets, compiled.variants[0].observe = str(error), None
                return rehearse(compiled, settings)
    if len(misses) >= MOST_MISSES:
        raise ObstacleError(f"too often, {misses[-1]}")
    return None
