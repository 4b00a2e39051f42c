"""One iteration on each env that other libraries ship: how many train, and why the rest don't.

Those whose packages are missing are passed over. For all of them:
pip install 'pettingzoo[classic,butterfly]' supersuit 'ray[rllib]'
"""

import argparse
import importlib
import math
import os
import pkgutil
import re
import tempfile
import time
import traceback
from collections import Counter
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from marltui.config import catalog
from marltui.config.compose import compose
from marltui.errors import MarltuiError, one_line
from marltui.learner.data.rehearsal import try_out
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.trainer import Trainer

SMALL = [
    "algorithm=ippo",
    "model.num_cells=[4]",
    "critic_model.num_cells=[4]",
    "experiment.threads=1",
    "experiment.train_device=cpu",
    "experiment.evaluation=false",
    "experiment.on_policy_n_envs_per_worker=1",
    "experiment.on_policy_collected_frames_per_batch=24",
    "experiment.on_policy_minibatch_size=12",
    "experiment.on_policy_n_minibatch_iters=1",
]
ZOOS = [f"pettingzoo.{x}" for x in ("classic", "butterfly", "sisl")] + [
    "mpe2",
    "magent2.environments",
]
RLLIB_EXAMPLES = "ray.rllib.examples.envs.classes"
NEEDED = {
    "rllib/MultiAgentDebugCounterEnv": ["task.kwargs.num_agents=2"],
    "rllib/MultiAgentCartPoleCrashing": ["task.kwargs={p_crash:0,p_crash_reset:0}"],
}
WRAPPERS = ("frames", "padded", "indicator", "black_death", "sticky", "normalised")


def wrapped(kind):
    import supersuit as ss
    from mpe2 import simple_adversary_v3, simple_spread_v4
    from pettingzoo.butterfly import knights_archers_zombies_v11 as zombies
    from pettingzoo.butterfly import pistonball_v6

    if kind == "frames":
        grey = ss.color_reduction_v0(pistonball_v6.parallel_env(), mode="B")
        return ss.frame_stack_v1(ss.resize_v1(grey, 84, 84), 3)
    if kind == "padded":
        return ss.pad_action_space_v0(ss.pad_observations_v0(simple_adversary_v3.env()))
    if kind == "indicator":
        return ss.agent_indicator_v0(simple_spread_v4.parallel_env())
    if kind == "black_death":
        return ss.black_death_v3(zombies.parallel_env())
    if kind == "sticky":
        return ss.clip_reward_v0(ss.sticky_actions_v0(simple_spread_v4.env(), 0.25))
    return ss.normalize_obs_v0(ss.dtype_v0(pistonball_v6.parallel_env(), "float32"))


def zoo_envs():
    for package in filter(lambda name: find_spec(name.partition(".")[0]), ZOOS):
        for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
            if re.fullmatch(r"\w+_v\d+", found.name):
                family = package.removeprefix("pettingzoo.").partition(".")[0]
                for api in ("env", "parallel_env"):
                    code = f"{package}.{found.name}:{api}"
                    yield f"{family}/{found.name}:{api}", "pettingzoo", code


def rllib_envs():
    if not find_spec("ray"):
        return
    from ray.rllib.env import MultiAgentEnv

    seen, package = set(), importlib.import_module(RLLIB_EXAMPLES)
    for found in pkgutil.walk_packages(package.__path__, f"{RLLIB_EXAMPLES}."):
        if "footsies" in found.name:  # it downloads and starts a game server
            continue
        try:
            module = importlib.import_module(found.name)
        except ImportError:
            continue
        for name, kind in vars(module).items():
            own = isinstance(kind, type) and issubclass(kind, MultiAgentEnv) and kind not in seen
            if own and kind is not MultiAgentEnv:
                seen.add(kind)
                yield f"rllib/{name}", "rllib", f"{found.name}:{name}"


def all_envs(wanted):
    """Each one's name, its overrides, and the module and name that must be importable."""
    customs = [*zoo_envs(), *(rllib_envs() if not wanted or "rllib" in str(wanted) else ())]
    for name, family, code in customs:
        yield name, [f"task={family}/custom", f"task.env={code}", *NEEDED.get(name, ())], code
    for kind in WRAPPERS:
        own = ["task=pettingzoo/custom", f"task.env={__file__}:wrapped", f"task.kwargs.kind={kind}"]
        yield f"supersuit/{kind}", own, "supersuit:resize_v1"
    for task in catalog.options("task"):
        if task.startswith(("mamujoco/", "meltingpot/")):
            yield task, [f"task={task}"], "marltui:__version__"


def installs(code):
    try:
        pkgutil.resolve_name(code)
    except (ImportError, AttributeError):
        return False
    return True


def train(overrides):
    config = compose([*SMALL, *overrides])
    configure_torch(machine := choose_machine(config))
    try_out(config)
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Trainer(config, machine, Path(scratch))) as trainer,
    ):
        row = trainer.iterate(lambda: None, time.monotonic)
    if not all(map(math.isfinite, row.values())) or trainer.incidents.latest:
        raise ArithmeticError("a metric isn't finite")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the names to try")
    wanted = parser.parse_args().names
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
    tried, trained = Counter(), Counter()
    for name, overrides, code in all_envs(wanted):
        if not name.startswith(tuple(wanted or [""])) or not installs(code):
            continue
        tried[family := name.partition("/")[0]] += 1
        try:
            train(overrides)
            trained[family] += 1
        except MarltuiError as error:
            print(f"{name} is refused: {one_line(error)}", flush=True)
        except Exception as error:
            places = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
            ours = places[-1].is_relative_to(catalog.CONF.parent / "marltui")
            verdict = "ENDS IN A RAW ERROR" if ours else "fails in its own code"
            print(f"{name} {verdict}: {one_line(error, with_place=True)}", flush=True)
    for family, count in tried.items():
        print(f"{family}: {trained[family]} of {count}")
    print(f"{trained.total()} of {tried.total()} train")


if __name__ == "__main__":
    main()
