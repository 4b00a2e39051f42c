"""Which of the user's variables may reach sbatch, where they overrule the script's own lines."""

import re
from collections.abc import Mapping
from typing import Any

# submitit drops these along with what a job around us set.
_SITE_SETTINGS = re.compile(r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)|SBATCH_\w+")
# The script depends on each of these being as it says, or as the default is.
_ALWAYS_OURS = ("job_name", "output", "error", "open_mode", "array", "requeue", "signal", "wait")
# Any other option's variable is its name in capitals.
_VARIABLES = {
    "array": ["ARRAY_INX"],
    "bb": ["BURST_BUFFER"],
    "cpu_freq": ["CPU_FREQ_REQ"],
    "mem": ["MEM_PER_NODE"],
    "switches": ["REQ_SWITCH", "WAIT4SWITCH"],
    "time": ["TIMELIMIT"],
    "verbose": ["DEBUG"],
}
_GPUS = {"gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task"}
# The options of each set say one thing in several ways, so that one displaces or forbids another.
_RIVALS = (
    _GPUS,
    {"mem", "mem_per_cpu", "mem_per_gpu"},
    {"cpus_per_task", "cpus_per_gpu"},
    {"requeue", "no_requeue"},
    {"cluster", "clusters"},
    {"core_spec", "thread_spec"},
    {"exclusive", "oversubscribe"},
    {"hint", "threads_per_core"},
    {"hint", "ntasks_per_core"},
)


def site_settings(environment: Mapping[str, str], options: Mapping[str, Any]) -> dict[str, str]:
    """The site's variables, less those that would overrule `options`, named with underscores."""
    chosen = {*_ALWAYS_OURS, *(name for name, value in options.items() if value is not None)}
    if any(map(_is_gpu, str(options.get("gres")).split(","))):
        chosen.add("gpus")
    chosen = chosen.union(*(rivals for rivals in _RIVALS if rivals & chosen))
    ours = {name for option in chosen for name in _VARIABLES.get(option, [option.upper()])}
    kept = {
        name: value
        for name, value in environment.items()
        if _SITE_SETTINGS.fullmatch(name) and name.partition("_")[2] not in ours
    }
    # This variable can ask for GPUs too, beside resources that the options say nothing of.
    gres = kept.pop("SBATCH_GRES", "")
    if gres := without_gpus(gres) if chosen & _GPUS else gres:
        kept["SBATCH_GRES"] = gres
    return kept


def without_gpus(gres: str) -> str:
    return ",".join(resource for resource in gres.split(",") if not _is_gpu(resource))


def _is_gpu(resource: str) -> bool:
    return re.match(r"(gres[:/])?gpu(:|$)", resource) is not None
