"""A few steps with random actions, so that a fault in the user's env shows before a run starts."""

from contextlib import closing, suppress

import torch

from marltui.config.schema import Config
from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import MarltuiError, one_line
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import GroupedEnv, View
from marltui.learner.randomness import Randomness

STEPS = 8


def try_out(config: Config) -> list[str]:
    """On an env of its own, which leaves no trace in the run. Returns notices."""
    if not isinstance(config.task, CustomTaskConfig):
        return []
    config = config.with_experiment(parallel_collection=False)
    try:
        return _play(config, min(config.n_envs, 2))
    except Exception as error:
        if config.n_envs > 1 and config.task.family.vectorised and _works_with_one_env(config):
            key = f"experiment.{config.policy_kind}_n_envs_per_worker"
            raise MarltuiError(
                f"{one_line(error).rstrip('.')}. It works with a single env, so write it for a "
                f"batch of them, or set {key}=1."
            ) from error
        raise


def _works_with_one_env(config: Config) -> bool:
    with suppress(Exception):
        _play(config, 1)
        return True
    return False


def _play(config: Config, n_envs: int) -> list[str]:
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
