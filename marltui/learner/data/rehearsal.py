"""A few steps with random actions, so that a fault in the user's env shows before a run starts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from itertools import islice
from typing import Any

import torch

from marltui.config.schema import Config
from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import MarltuiError, one_line
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import GroupedEnv, Outcome, View
from marltui.learner.randomness import Randomness
from marltui.learner.tensors import leaves

STEPS = 8
# A difference has to come back this often, so that it isn't an unseeded env's luck.
CONFIRMATIONS = 10
_WAY_OUT = "Set experiment.envs_per_process=1, which gives each a process of its own."


def try_out(config: Config) -> list[str]:
    """On envs of its own, which leave no trace in the run. Returns notices."""
    if not isinstance(config.task, CustomTaskConfig):
        return []
    config = config.with_experiment(parallel_collection=False)
    n_envs, family = min(config.most_envs_in_a_process, 2), config.task.family
    # Evaluation has copies of its own.
    has_copies = n_envs > 1 or config.experiment.evaluation
    may_share = has_copies and not (family.vectorised or config.experiment.envs_per_process)
    try:
        notices = _play(config, n_envs)
        is_shared = may_share and _copies_disturb_each_other(config)
    except TimeoutError:  # another try would have no time limit
        raise
    except Exception as error:
        if (n_envs > 1 or may_share) and _works_with_one_env(config):
            key = f"experiment.{config.policy_kind}_n_envs_per_worker"
            way_out = f"so write it for a batch of them, or set {key}=1."
            way_out = way_out if family.vectorised else f"so it may allow only one. {_WAY_OUT}"
            cause = one_line(error).rstrip(".")
            raise MarltuiError(f"{cause}. It works with a single env, {way_out}") from error
        raise
    if is_shared:
        raise MarltuiError(
            f"Two copies of the env disturb each other, as if they shared a simulator. {_WAY_OUT}"
        )
    if family.has_rollout:
        _compare_with_library(config)
    return notices


def _works_with_one_env(config: Config) -> bool:
    with suppress(Exception):
        _play(config, 1)
        return True
    return False


def _play(config: Config, n_envs: int) -> list[str]:
    with _envs(config, n_envs) as env, _drawing(0):
        play_at_random(env)
        return list(env.notices.values())


def play_at_random(env: GroupedEnv) -> None:
    env.check_closely()
    for _ in islice(_steps(env), STEPS):
        pass


def _copies_disturb_each_other(config: Config) -> bool:
    """What one copy does mustn't depend on whether another is stepped in between."""

    def trace(with_another: bool) -> list[Any]:
        with ExitStack() as stack:
            own = _steps(stack.enter_context(_envs(config, 1)))
            other = _steps(stack.enter_context(_envs(config, 1, seed=1)), 1) if with_another else ()
            found = []
            for step in islice(own, STEPS):
                found.append([x.nan_to_num().tolist() for x in leaves(step)])
                [*islice(other, 1)]
            return found

    alone, together = trace(False), trace(True)
    again = (trace(False) == alone and trace(True) == together for _ in range(CONFIRMATIONS))
    return alone != together and all(again)


def _compare_with_library(config: Config) -> None:
    def difference() -> str | None:
        with _envs(config, 1) as env:
            return env.departure_from_library(_steps, _drawing, STEPS)

    if (found := difference()) and all(difference() == found for _ in range(CONFIRMATIONS)):
        raise MarltuiError(
            f"marltui doesn't play this env as its own rollout() does, so it won't train on it. "
            f"{found}"
        )


def _envs(config: Config, n_envs: int, seed: int = 0) -> AbstractContextManager[GroupedEnv]:
    with _drawing(seed):
        return closing(make_env(config, n_envs, seed, torch.device("cpu"), training=False))


def _drawing(seed: int) -> AbstractContextManager[None]:
    return Randomness([]).set_aside(seed)


@torch.no_grad()
def _steps(env: GroupedEnv, seed: int = 0) -> Iterator[tuple[dict[str, Outcome], torch.Tensor]]:
    """The global generators are seeded for each call, since envs may well have those in common."""
    spaces = {name: ActionSpace(group, env.device) for name, group in env.groups.items()}
    with _drawing(seed):
        views: dict[str, View] = env.reset_all()
    while True:
        with _drawing(seed := seed + 1):
            actions = {name: spaces[name].random(views[name].action_mask) for name in views}
        with _drawing(seed):
            outcomes, over = env.step(actions)
        yield outcomes, over
        with _drawing(seed):
            views = env.reset(over) if over.any() else {k: x.view for k, x in outcomes.items()}
