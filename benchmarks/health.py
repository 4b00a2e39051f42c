"""The doctor on planted faults, on healthy runs, on the orchard, and on stored histories."""

import shlex
from statistics import median

import marltui
from benchmarks.support import histories
from benchmarks.support.runner import ANY, UnavailableError, judged, options, part, sized, trained
from benchmarks.support.workloads import (
    DISCRETE,
    HOMING,
    HOMING_FILE,
    NARROW,
    NO_EVALUATION,
    UNSHARED,
    both_models,
    example,
    off_policy,
    on_policy,
    vmas,
)

RELU = "torch.nn.ReLU"
RED_CNN = [
    "task.kwargs.fault=pixels",
    "groups.red.model=cnn",
    "groups.red.model.cnn_num_cells=[8,8]",
    "groups.red.model.cnn_strides=[2,1]",
    "groups.red.critic_model=cnn",
    "groups.red.critic_model.cnn_num_cells=[2]",
    "groups.red.critic_model.cnn_strides=3",
]

# Each fault, by the rule that should name it.
FAULTS = {
    "cut_off": [f"groups.red.model={HOMING_FILE}:Detached"],
    "not_optimized": [f"groups.red.model={HOMING_FILE}:InAPlainList"],
    "saturated": [*RED_CNN, "groups.red.model.guard_encoder=false", "groups.red.lr=0.02"],
    "dead_units": [
        *RED_CNN,
        "groups.red.model.cnn_num_cells=[16]",
        "groups.red.model.cnn_strides=2",
        f"groups.red.model.cnn_activation_class={RELU}",
        "groups.red.model.guard_encoder=false",
        "groups.red.lr=0.01",
        "experiment.on_policy_output_init_scale=1",  # small first outputs spare the ReLUs
    ],
    "still_weights": ["groups.red.lr=3e-9"],
    "log_probs": [f"groups.red.model={HOMING_FILE}:WithDropout"],
    "large_steps": ["groups.red.lr=0.3"],
    "entropy_collapse": [
        "task.kwargs.fault=lottery",
        "groups.red.lr=0.1",
        "groups.red.algorithm.clip_epsilon=5",
    ],
    "blind_critic": ["task.kwargs.fault=blind"],
    "runaway_q": [
        "task.kwargs.continuous=true",
        "groups.red.algorithm=maddpg",
        "groups.red.algorithm.delay_value=false",
        f"groups.red.critic_model.activation_class={RELU}",
        "groups.red.lr=0.3",
        "experiment.gamma=0.9",
    ],
    "constant_reward": ["task.kwargs.fault=unpaid"],
    "no_episodes": ["task.kwargs.fault=endless", "experiment.on_policy_n_envs_per_worker=1"],
    "unscaled_input": ["task.kwargs.fault=millimetres"],
    "agent_behind": ["task.kwargs.fault=stuck"],
    "memory_growth": ["task.kwargs.fault=leak"],
}


def warnings_of(run):
    """Each warning that a run raised on its way, with its iteration."""
    events = [event for event in run.events() if event["kind"] == "finding"]
    return [event["details"] | {"iteration": event["iteration"]} for event in events]


@part(FAULTS)
def faults(rules):
    """Whether each planted fault is named with its own group, and not with the other."""
    for rule in rules:
        raised = warnings_of(trained(*HOMING, "experiment.max_n_iters=10", *FAULTS[rule]))
        group = None if rule == "memory_growth" else "red"
        named = [x["iteration"] for x in raised if (x["rule"], x["group"]) == (rule, group)]
        # In the endless env, no episode ends for either group.
        blames_blue = rule != "no_episodes" and any(each["group"] == "blue" for each in raised)
        yield {
            "Fault": rule,
            "Named in iteration": judged(named[0] if named else "never", bool(named)),
            "Blames blue": judged(blames_blue, not blames_blue),
            "Other warnings": ", ".join(sorted({each["rule"] for each in raised} - {rule})),
        }


OFF_POLICY = [*NARROW, "experiment.lr=1e-3", *off_policy(steps=150)]
CONTINUOUS = "task.kwargs.continuous=true"
RELUS = both_models(f"activation_class={RELU}")


def homing(algorithm, *overrides):
    """A run that solves its task within its first third."""
    return [*HOMING, f"algorithm={algorithm}", "experiment.max_n_iters=30", *overrides]


# A run's place here is its seed. No threshold was chosen on these runs.
HEALTHY = [
    vmas("mappo", "navigation"),
    vmas("ippo", "balance"),
    vmas("ippo", "simple_tag", UNSHARED, DISCRETE, *NARROW),
    vmas("mappo", "simple_spread", *NARROW, *RELUS),
    vmas("ippo", "sampling", *NARROW),
    vmas("mappo", "navigation", "model=gru", "model.hidden_size=32"),
    vmas("masac", "balance", *OFF_POLICY),
    vmas("maddpg", "navigation", *OFF_POLICY),
    vmas("qmix", "navigation", *OFF_POLICY),
    vmas("vdn", "simple_spread", *OFF_POLICY),
    ["task=pettingzoo/simple_spread", *on_policy(frames=1000, envs=10, minibatch=100), *NARROW],
    homing("mappo", UNSHARED),
    homing("ippo", CONTINUOUS),
    homing("isac", CONTINUOUS),
    homing("masac"),
    homing("iql", *RELUS),
    homing("vdn", UNSHARED),
    homing("maddpg", CONTINUOUS),
    example("five_heads", "experiment.max_n_iters=20"),
    example("qmix_own_model", "experiment.max_n_iters=12"),
]


@part([str(seed) for seed in range(len(HEALTHY))])
def healthy(seeds):
    """Whether runs with nothing wrong stay free of warnings, and what the probes cost."""
    for seed in map(int, seeds):
        run = trained("experiment.max_n_iters=14", NO_EVALUATION, *HEALTHY[seed], f"seed={seed}")
        rows, status = run.metrics(), run.status()
        rules = [each["rule"] for each in warnings_of(run)]
        probes = median(row["time/probes"] * row["fps"] for row in rows) / rows[0]["frames"]
        yield {
            "Run": f"{seed}: {status['algorithm']}, {status['task']}",
            "Warnings": judged(", ".join(rules) or "none", not rules),
            "Probes' share of an iteration": f"{probes:.1%}",
        }


UNGUARDED = [
    *example("orchard", "experiment.max_n_iters=4", "experiment.loggers=[]", NO_EVALUATION),
    "experiment.train_device=cpu",
    "experiment.share_policy_params=true",
    *on_policy(frames=24, envs=2, epochs=1, minibatch=2),
    *both_models("guard_encoder=false"),
    *both_models("scale_pixels=false"),
]


def saturation_of(run):
    warnings = [each for each in warnings_of(run) if each["rule"] == "saturated"]
    return warnings, sorted({each["group"] for each in warnings})


@part()
def orchard():
    """Whether the orchard's unguarded encoder is flagged, and the doctor's own words cure it."""
    warnings, groups = saturation_of(trained(*UNGUARDED))
    yield {"Run": "unguarded", "Saturated groups": judged(groups, len(groups) == 2)}
    if warnings:
        fix = shlex.split(warnings[0]["fix"].partition("marltui launch")[2])
        _, groups = saturation_of(trained(*fix))
        yield {"Run": "with the fix", "Saturated groups": judged(groups, not groups)}


@part(["calibration", "held-out"])
def real_runs(halves):
    """The doctor on stored histories, which their final return alone has labelled."""
    for half in halves:
        failed, succeeded = (sized(runs, runs[:2]) for runs in histories.labelled(half))
        missed = [run.name for run in failed if not run.has_warning(len(run.rows) // 2)]
        false = [run.name for run in succeeded if run.has_warning(len(run.rows))]
        named = len(failed) - len(missed)
        yield {
            "Half": half,
            "Failures named": judged(f"{named} of {len(failed)}", named >= 0.9 * len(failed)),
            "Successes warned of": judged(
                f"{len(false)} of {len(succeeded)}", len(false) <= 0.05 * len(succeeded)
            ),
            "Missed": ", ".join(missed),
            "False alarms": ", ".join(false),
        }


@part(ANY, keeps_runs=True)
def keep(words):
    """Given TASK RUN..., stores the histories of those finished runs for `real-runs`."""
    tasks = list(histories.random_returns())
    if options.quick or len(words) < 2 or words[0] not in tasks:
        raise UnavailableError(f"Name one of {', '.join(tasks)}, and then runs of your own.")
    task, *names = words
    for name in names:
        yield {"Stored": histories.keep(task, marltui.Run(name))}
