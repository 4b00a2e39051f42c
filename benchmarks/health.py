"""The doctor on planted faults, on healthy runs, and on the orchard's unguarded encoder."""

import argparse
import shlex
from itertools import product
from pathlib import Path
from statistics import fmean, median

from common import describe_machine, marltui, scratch_home
from faults import FAULTS, HOMING

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = ["model.num_cells=[64,64]", "critic_model.num_cells=[64,64]"]
OFF_POLICY = [*SMALL, "experiment.lr=1e-3", "experiment.off_policy_n_optimizer_steps=150"]
UNSHARED = "experiment.share_policy_params=false"
DISCRETE = "experiment.prefer_continuous_actions=false"
CONTINUOUS = "task.kwargs.continuous=true"
RELU = [f"{model}.activation_class=torch.nn.ReLU" for model in ("model", "critic_model")]
FEW_ENVS = [
    "experiment.on_policy_collected_frames_per_batch=1000",
    "experiment.on_policy_n_envs_per_worker=10",
    "experiment.on_policy_minibatch_size=100",
]


def vmas(algorithm, task, *overrides):
    return [f"algorithm={algorithm}", f"task=vmas/{task}", "experiment.max_n_iters=14", *overrides]


def homing(algorithm, *overrides):
    """Solved within its first third."""
    return [*HOMING, f"algorithm={algorithm}", "experiment.max_n_iters=30", *overrides]


def example(name, n_iterations, *overrides):
    file = EXAMPLES / f"{name}.yaml"
    return ["--config", file, f"experiment.max_n_iters={n_iterations}", *overrides]


# The thresholds were chosen on these.
CALIBRATION = [
    vmas("mappo", "simple_tag", "seed=100"),
    vmas("ippo", "navigation", UNSHARED, *RELU, "seed=101"),
    vmas("mappo", "transport", *SMALL, "seed=102"),
    vmas("iddpg", "navigation", *OFF_POLICY, "seed=103"),
    vmas("qmix", "balance", *OFF_POLICY, "seed=104"),
    vmas("isac", "wheel", *OFF_POLICY, "seed=105"),
    homing("ippo", "seed=106"),
    homing("mappo", CONTINUOUS, *RELU, "seed=107"),
    homing("iddpg", CONTINUOUS, "seed=108"),
    example("five_heads", 20, "seed=109"),
    example("diversity", 6, "seed=110"),
]

# And never on these.
HEALTHY = [
    vmas("mappo", "navigation", "seed=0"),
    vmas("ippo", "balance", "seed=1"),
    vmas("ippo", "simple_tag", UNSHARED, DISCRETE, *SMALL, "seed=2"),
    vmas("mappo", "simple_spread", *SMALL, *RELU, "seed=3"),
    vmas("ippo", "sampling", *SMALL, "seed=4"),
    vmas("mappo", "navigation", "model=gru", "model.hidden_size=32", "seed=5"),
    vmas("masac", "balance", *OFF_POLICY, "seed=6"),
    vmas("maddpg", "navigation", *OFF_POLICY, "seed=7"),
    vmas("qmix", "navigation", *OFF_POLICY, "seed=8"),
    vmas("vdn", "simple_spread", *OFF_POLICY, "seed=9"),
    ["task=pettingzoo/simple_spread", *FEW_ENVS, *SMALL, "experiment.max_n_iters=14", "seed=10"],
    homing("mappo", UNSHARED, "seed=11"),
    homing("ippo", CONTINUOUS, "seed=12"),
    homing("isac", CONTINUOUS, "seed=13"),
    homing("masac", "seed=14"),
    homing("iql", *RELU, "seed=15"),
    homing("vdn", UNSHARED, "seed=16"),
    homing("maddpg", CONTINUOUS, "seed=17"),
    example("five_heads", 20, "seed=18"),
    example("qmix_own_model", 12, "seed=19"),
]

ORCHARD = [
    *example("orchard", 4),
    "experiment.loggers=[]",
    "experiment.share_policy_params=true",
    "experiment.train_device=cpu",
    "experiment.evaluation=false",
    "experiment.on_policy_collected_frames_per_batch=24",
    "experiment.on_policy_n_envs_per_worker=2",
    "experiment.on_policy_minibatch_size=2",
    "experiment.on_policy_n_minibatch_iters=1",
]


def warnings_of(*arguments):
    """A whole run's id, and each warning that it raised on the way, with its iteration."""
    run = marltui("launch", "--wait", *arguments)["id"]
    events = [event for event in marltui("events", run) if event["kind"] == "finding"]
    return run, [event["details"] | {"iteration": event["iteration"]} for event in events]


def faults(chosen):
    missed = []
    for rule in chosen or FAULTS:
        _, raised = warnings_of(*HOMING, "experiment.max_n_iters=10", *FAULTS[rule])
        right_group = {"memory_growth": None}.get(rule, "red")
        named = [each for each in raised if (each["rule"], each["group"]) == (rule, right_group)]
        # No episode ends for either group.
        blamed_blue = rule != "no_episodes" and any(each["group"] == "blue" for each in raised)
        others = sorted({each["rule"] for each in raised} - {rule})
        when = f"iteration {named[0]['iteration']}" if named else "MISSED"
        print(f"{rule}: {when}; also {others}; blamed blue: {blamed_blue}", flush=True)
        missed += [rule] * (not named or blamed_blue)
    return missed


def healthy(runs, chosen):
    alarms, shares = [], []
    for number in map(int, chosen or range(len(runs))):
        run, raised = warnings_of(*runs[number], "experiment.evaluation=false")
        rows, status = marltui("metrics", run), marltui("status", run)
        group = next(iter(status["groups"]))
        returns = [row[f"return/{group}"] for row in rows if f"return/{group}" in row]
        shares.append(median(r["time/probes"] * r["fps"] for r in rows) / rows[0]["frames"])
        print(
            f"{number} {status['algorithm']} {status['task']}: return {returns[0]:.2f} to "
            f"{fmean(returns[-3:]):.2f}, probes {shares[-1]:.1%}, warnings {raised}",
            flush=True,
        )
        alarms += [each["rule"] for each in raised]
    print(f"Probes: median {median(shares):.1%} of an iteration, at most {max(shares):.1%}")
    return alarms


def orchard(_):
    """The run with the suggested fix is launched from the very words that the doctor prints."""
    guards = product(("model", "critic_model"), ("guard_encoder", "scale_pixels"))
    run, raised = warnings_of(*ORCHARD, *(f"{model}.{guard}=false" for model, guard in guards))
    saturated = [each for each in raised if each["rule"] == "saturated"]
    for each in saturated:
        print(f"iteration {each['iteration']}, {each['group']}: {each['message']}\n  {each['fix']}")
    if len({each["group"] for each in saturated}) < 2:
        return ["the unguarded encoder went unflagged"]
    fixed, raised = warnings_of(*shlex.split(saturated[0]["fix"].partition("marltui launch")[2]))
    for name, each in (("unguarded", run), ("fixed", fixed)):
        last = marltui("metrics", each, "--key", "layer/*.head.0/saturated")[-1]
        print(name, {key: round(value, 4) for key, value in last.items()})
    return [each["rule"] for each in raised if each["rule"] == "saturated"]


PARTS = {
    "faults": faults,
    "healthy": lambda chosen: healthy(HEALTHY, chosen),
    "calibration": lambda chosen: healthy(CALIBRATION, chosen),
    "orchard": orchard,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("only", nargs="*", help="rules, or numbers of runs")
    arguments = parser.parse_args()
    print(describe_machine())
    with scratch_home():
        if wrong := PARTS[arguments.part](arguments.only):
            raise SystemExit(f"Wrong: {wrong}")


if __name__ == "__main__":
    main()
