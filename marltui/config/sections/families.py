"""Each family of tasks: the adapter that plays it, and what that adapter can do."""

from typing import NamedTuple


class Family(NamedTuple):
    adapter: str
    """A `GroupedEnv`, as `module:Name` in `learner.envs`. Most are optional and slow to load."""
    simulator: str | None = None
    """For the adapter of simulators that step one env in Python: what makes its `Simulator`."""
    vectorised: bool = False
    """One simulator steps all envs, on any device, and many cost little more than one."""
    pools_workers: bool = False
    """A worker process takes several envs, so that a few workers are enough."""
    takes_render_mode: bool = False
    """An env may have to be built with `render_mode="rgb_array"` to give pictures."""
    compiled_adapter: str | None = None
    """Takes the adapter's place under `experiment.compile_env`."""
    has_rollout: bool = False
    """The library has a loop of its own that the adapter doesn't use, for a launch to check by."""
    compiles_each_size: bool = False
    """Another number of envs costs seconds of compiling."""


def _python(simulator: str, takes_render_mode: bool = False) -> Family:
    return Family("python.batch:PythonEnvs", f"python.{simulator}", False, True, takes_render_mode)


FAMILIES = {
    "vmas": Family(
        "vmas:VmasEnvs", vectorised=True, compiled_adapter="compiled.factory:make_compiled"
    ),
    "jaxmarl": Family("jaxmarl.adapter:JaxEnvs", vectorised=True, compiles_each_size=True),
    "torchrl": Family("torchrl:TorchRlEnvs", takes_render_mode=True, has_rollout=True),
    "pettingzoo": _python("pettingzoo:make_pettingzoo", takes_render_mode=True),
    "magent": _python("pettingzoo:make_magent", takes_render_mode=True),
    "mamujoco": _python("mamujoco:make_mamujoco"),
    "rllib": _python("rllib:RllibStyle", takes_render_mode=True),
    "meltingpot": _python("meltingpot:Substrate"),
    "gymnasium": _python("tuples:make_tuples", takes_render_mode=True),
    "lbf": _python("grids:Foraging"),
    "rware": _python("grids:Warehouse"),
}
