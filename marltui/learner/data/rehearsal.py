"""A few steps with random actions, so that a fault in the user's env shows before a run starts."""

from contextlib import closing

import torch

from marltui.config.schema import Config
from marltui.config.tasks import CustomTaskConfig
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import GroupedEnv, View
from marltui.learner.randomness import Randomness

STEPS = 8


def try_out(config: Config) -> list[str]:
    """On an env of its own, which leaves no trace in the run. Returns notices."""
    if not isinstance(config.task, CustomTaskConfig):
        return []
    config, n_envs = config.with_experiment(parallel_collection=False), min(config.n_envs, 2)
    with (
        Randomness([]).set_aside(0),
        closing(make_env(config, n_envs, 0, torch.device("cpu"), training=False)) as env,
    ):
        play_at_random(env)
        return list(env.notices.values())


@torch.no_grad()
def play_at_random(env: GroupedEnv) -> dict[str, View]:
    """Returns the first views."""
    env.check_closely()
    spaces = {name: ActionSpace(group, env.device) for name, group in env.groups.items()}
    views = first = env.reset_all()
    for _ in range(STEPS):
        outcomes, over = env.step(
            {name: spaces[name].random(views[name].action_mask) for name in views}
        )
        views = env.reset(over) if over.any() else {k: x.view for k, x in outcomes.items()}
    return first
