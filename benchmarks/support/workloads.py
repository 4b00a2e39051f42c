"""The settings that several benchmarks use."""

from benchmarks.support.runner import EXAMPLES, GAMES, ROOT
from marltui.config.sections import catalog

BASE = "experiment=base_experiment"
NO_EVALUATION = "experiment.evaluation=false"
UNSHARED = "experiment.share_policy_params=false"
DISCRETE = "experiment.prefer_continuous_actions=false"


def both_models(setting):
    return [f"model.{setting}", f"critic_model.{setting}"]


def on_policy(frames=None, envs=None, epochs=None, minibatch=None):
    keys = {
        "collected_frames_per_batch": frames,
        "n_envs_per_worker": envs,
        "n_minibatch_iters": epochs,
        "minibatch_size": minibatch,
    }
    return [f"experiment.on_policy_{key}={x}" for key, x in keys.items() if x is not None]


def off_policy(frames=None, envs=None, steps=None, batch=None, memory=None):
    keys = {
        "collected_frames_per_batch": frames,
        "n_envs_per_worker": envs,
        "n_optimizer_steps": steps,
        "train_batch_size": batch,
        "memory_size": memory,
    }
    return [f"experiment.off_policy_{key}={x}" for key, x in keys.items() if x is not None]


def vmas(algorithm, scenario, *overrides):
    return [f"algorithm={algorithm}", f"task=vmas/{scenario}", *overrides]


def example(name, *overrides):
    return ["--config", EXAMPLES / f"{name}.yaml", *overrides]


def own_env(code):
    return ["task=pettingzoo/custom", f"task.env={code}"]


def small_game(name):
    """One of the tests' one-step games, with settings that solve it in a few iterations."""
    return [
        *own_env(f"{ROOT}/tests/games/pettingzoo_games.py:{name}"),
        *both_models("num_cells=[32]"),
        NO_EVALUATION,
        "experiment.lr=3e-3",
        *on_policy(frames=600, minibatch=150),
        *off_policy(frames=600, steps=20, memory=6000),
        "experiment.exploration_anneal_frames=12000",
    ]


SCENARIOS = [
    task.removeprefix("vmas/")
    for task in catalog.options("task")
    if task.startswith("vmas/") and task != "vmas/custom"
]
NARROW = both_models("num_cells=[64,64]")

# The runs whose speed is measured, on top of `BASE` and `NO_EVALUATION`.
WORKLOADS = {
    "W1": vmas("mappo", "balance"),
    "W2": vmas("ippo", "simple_tag", UNSHARED, *on_policy(envs=60, epochs=15)),
    "W3": vmas("masac", "navigation", *off_policy(envs=60, steps=200)),
    "W4": vmas("qmix", "navigation", *off_policy(envs=60, steps=200)),
    "W5": vmas("mappo", "navigation", "model=layers/gru", *on_policy(envs=60, epochs=3)),
    "W6": vmas("mappo", "navigation", *NARROW, *on_policy(envs=60, epochs=4, minibatch=1500)),
    "W6-4096": [
        *vmas("mappo", "navigation", *NARROW),
        *on_policy(frames=409_600, envs=4096, epochs=4, minibatch=102_400),
    ],
    # The shapes of JaxMARL's IPPO baseline on MPE spread.
    "W7": [
        *vmas("ippo", "simple_spread", "task.max_steps=25", DISCRETE, *NARROW),
        *on_policy(frames=2048, envs=16, epochs=4, minibatch=512),
    ],
    # Those of its recurrent MAPPO baseline: a layer, a GRU and a layer, each 128 wide.
    "W7-GRU": [
        *vmas("mappo", "simple_spread", "task.max_steps=25", DISCRETE),
        *on_policy(frames=2048, envs=16, epochs=4, minibatch=512),
        "model=sequence",
        "model@critic_model=sequence",
        *both_models("layers.l1=mlp"),
        *both_models("layers.l2=gru"),
        *both_models("intermediate_sizes=[128]"),
        *both_models("layers.l1.num_cells=[]"),
        *both_models("layers.l2.mlp_num_cells=[128]"),
    ],
}


def workload(name):
    return [BASE, NO_EVALUATION, *WORKLOADS[name]]


# Runs with short iterations, in which the simulator's audit weighs most.
AUDITED = {
    "W6": workload("W6"),
    "W6-early-ends": [*workload("W6"), "experiment.lr=1e-3"],
    "default": [],
}

# The runs whose returns are set beside BenchMARL's.
TWENTY_ITERATIONS = ["experiment.gamma=0.9", "experiment.max_n_iters=20", NO_EVALUATION]
ON_POLICY = [*TWENTY_ITERATIONS, "experiment.lr=3e-4", *on_policy(envs=60, epochs=8)]
OFF_POLICY = [*TWENTY_ITERATIONS, "experiment.lr=1e-3", *off_policy(envs=60, steps=600), *NARROW]
LEARNERS = {
    "mappo": vmas("mappo", "navigation", *ON_POLICY),
    "ippo": vmas("ippo", "navigation", UNSHARED, *ON_POLICY),
    "iddpg": vmas("iddpg", "navigation", *OFF_POLICY),
    "masac": vmas("masac", "balance", *OFF_POLICY),
    "qmix": vmas("qmix", "navigation", *OFF_POLICY),
}

HOMING_FILE = GAMES / "homing.py"
HOMING = [
    "tuned=false",
    "algorithm=ippo",
    *own_env(f"{HOMING_FILE}:Homing"),
    *both_models("num_cells=[32,32]"),
    "experiment.lr=3e-3",
    "experiment.gamma=0.7",
    *on_policy(frames=512, envs=16, minibatch=64),
    *off_policy(frames=512, envs=16, steps=60),
    NO_EVALUATION,
]
