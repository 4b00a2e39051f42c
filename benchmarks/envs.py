"""One iteration on each env that other libraries ship.

An env whose package is missing is passed over. To have them all:
pip install 'pettingzoo[classic,butterfly]' supersuit 'ray[rllib]' highway-env
SMAClite is installed from its repository.
"""

import importlib
import math
import os
import pkgutil
import re
import traceback
from collections import Counter
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import gymnasium

from benchmarks.support.runner import ANY, GAMES, ROOT, part, sized
from benchmarks.support.training import iterate, make_trainer
from benchmarks.support.workloads import NO_EVALUATION, both_models, on_policy, own_env
from marltui.config.composing.compose import compose
from marltui.config.sections import catalog
from marltui.errors import MarltuiError, one_line
from marltui.learner.data.rehearsal import try_out

SMALL = [
    "algorithm=ippo",
    *both_models("num_cells=[4]"),
    "experiment.train_device=cpu",
    NO_EVALUATION,
    *on_policy(frames=24, envs=1, epochs=1, minibatch=12),
]
ZOOS = ["pettingzoo.classic", "pettingzoo.butterfly", "pettingzoo.sisl"]
ZOOS += ["mpe2", "magent2.environments"]
RLLIB_EXAMPLES = "ray.rllib.examples.envs.classes"
NEEDED = {
    "rllib/MultiAgentDebugCounterEnv": ["task.kwargs.num_agents=2"],
    "rllib/MultiAgentCartPoleCrashing": ["task.kwargs={p_crash:0,p_crash_reset:0}"],
}
TWO_CARS = (
    "task.kwargs.config={controlled_vehicles:2,"
    "observation:{type:MultiAgentObservation,observation_config:{type:Kinematics}},"
    "action:{type:MultiAgentAction,action_config:{type:DiscreteMetaAction}}}"
)
HIGHWAYS = {f"intersection-multi-agent-v{n}": [] for n in (0, 1)}
HIGHWAYS |= {"highway-v0": [TWO_CARS], "highway-fast-v0": [TWO_CARS]}
NEEDS_MORE = r"JaxRobotarium|LearnedPolicy|_\d+(x|\|)\d+$"  # other packages, or a policy
WRAPPERS = ("frames", "padded", "indicator", "black_death", "sticky", "normalised")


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


def tuple_envs():
    for package in filter(find_spec, ("smaclite", "highway_env")):
        importlib.import_module(package)
        for name, spec in gymnasium.registry.items():
            if str(spec.entry_point).startswith(package) and "custom" not in name:
                given = ["task=gymnasium/custom", f"task.env={package}:{name}"]
                if package == "smaclite":
                    yield name, given, "smaclite:gym"
                elif name in HIGHWAYS:
                    yield f"highway-env/{name}", [*given, *HIGHWAYS[name]], "highway_env:envs"


def jaxmarl_envs():
    """Those that the wheel can make by itself, and each of the maps and layouts."""
    if not find_spec("jaxmarl"):
        return
    importlib.import_module("marltui.learner.envs.jaxmarl")
    import jaxmarl
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

    for name in (x for x in jaxmarl.registered_envs if not re.search(NEEDS_MORE, x)):
        given = ["task=jaxmarl/custom", "task.env=jaxmarl:make", f"task.kwargs.env_id={name}"]
        yield f"jaxmarl/{name}", given, "jaxmarl:make"
    for name in MAP_NAME_TO_SCENARIO:
        yield f"jaxmarl-smax/{name}", ["task=jaxmarl/smax", f"task.map={name}"], "jaxmarl:make"
    for name in jaxmarl.environments.overcooked_v2_layouts:
        given = ["task=jaxmarl/overcooked_v2", f"task.layout={name}"]
        yield f"jaxmarl-overcooked/{name}", given, "jaxmarl:make"


def all_envs(wanted):
    """Each env's name, its overrides, and the module and name that must be importable."""
    customs = [*zoo_envs(), *(rllib_envs() if not wanted or "rllib" in str(wanted) else ())]
    for name, family, code in customs:
        yield name, [f"task={family}/custom", f"task.env={code}", *NEEDED.get(name, ())], code
    for kind in WRAPPERS:
        own = [*own_env(f"{GAMES / 'wrapped.py'}:wrapped"), f"task.kwargs.kind={kind}"]
        yield f"supersuit/{kind}", own, "supersuit:resize_v1"
    yield from tuple_envs()
    yield from jaxmarl_envs() if not wanted or "jaxmarl" in str(wanted) else ()
    for task in catalog.options("task"):
        if task.startswith(("mamujoco/", "meltingpot/")):
            yield task, [f"task={task}"], "marltui:__version__"


def installs(code):
    try:
        pkgutil.resolve_name(code)
    except (ImportError, AttributeError):
        return False
    return True


def trouble_with(overrides):
    """Why the env doesn't train, or None if it does."""
    try:
        try_out(compose([*SMALL, *overrides]))
        with closing(make_trainer(*SMALL, *overrides)) as trainer:
            row = iterate(trainer)
    except MarltuiError as error:
        return f"is refused: {one_line(error)}"
    except Exception as error:
        place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        ours = place.is_relative_to(ROOT / "marltui")
        verdict = "ENDS IN A RAW ERROR" if ours else "fails in its own code"
        return f"{verdict}: {one_line(error, with_place=True)}"
    if not all(map(math.isfinite, row.values())) or trainer.incidents.latest:
        return "has a value that isn't finite"
    return None


@part(ANY)
def libraries(prefixes):
    """How many envs train, and why the rest don't. A case is the start of their names."""
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
    prefixes = prefixes or sized([], ["mpe2/simple_spread"])
    tried, trained = Counter(), Counter()
    for name, overrides, code in all_envs(prefixes):
        if not name.startswith(tuple(prefixes or [""])) or not installs(code):
            continue
        tried[library := name.partition("/")[0]] += 1
        if trouble := trouble_with(overrides):
            yield {"Env": name, "Trouble": trouble}
        else:
            trained[library] += 1
    for library, count in tried.items():
        yield {"Library": library, "Train": f"{trained[library]} of {count}"}
    yield {"Library": "all", "Train": f"{trained.total()} of {tried.total()}"}
