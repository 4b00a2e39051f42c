"""Time and memory at a usual size and at ten times it, for all that a run has many of."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from common import describe_machine, scratch_home
from gymnasium import spaces
from numpy import float32, full
from pettingzoo import ParallelEnv

import marltui

ITERATIONS = 6
COMMON = [
    "algorithm=ippo",
    "task=pettingzoo/custom",
    f"task.env={__file__}:Crowd",
    "task.max_steps=25",
    "model.num_cells=[64,64]",
    "critic_model.num_cells=[64,64]",
    "experiment.on_policy_collected_frames_per_batch=200",
    "experiment.on_policy_n_envs_per_worker=4",
    "experiment.on_policy_minibatch_size=100",
    "experiment.on_policy_n_minibatch_iters=4",
    "experiment.evaluation=false",
    "experiment.threads=1",
]


class Crowd(ParallelEnv):
    def __init__(self, n_agents=2, n_groups=1, n_keys=0):
        self.possible_agents = [f"team{n % n_groups}_{n}" for n in range(n_agents)]
        self.info = {f"key{n}": float(n) for n in range(n_keys)}
        self.sees, self.does = spaces.Box(0, 2, (8,), float32), spaces.Discrete(3)

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.does

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: full(8, 1, float32) for agent in self.agents}, {}

    def step(self, actions):
        seen = {agent: full(8, action, float32) for agent, action in actions.items()}
        no, infos = dict.fromkeys(actions, False), dict.fromkeys(actions, self.info)
        return seen, {agent: float(action) for agent, action in actions.items()}, no, no, infos


def summary(run):
    rows = run.metrics()
    seconds = median(200 / row["fps"] for row in rows[1:])
    diversity = median(row["time/diversity"] for row in rows[1:]) / seconds
    folder = sum(file.stat().st_size for file in run.path.rglob("*") if file.is_file())
    return (
        f"{seconds:.3f} s an iteration, {diversity:.0%} of it for diversity; "
        f"{rows[-1]['memory/rss_peak'] / 2**20:.0f} MiB; folder {folder / 2**20:.1f} MiB; "
        f"{len(rows[-1])} keys"
    )


def trained(*overrides, iterations=ITERATIONS):
    began = time.monotonic()
    run = marltui.launch(*COMMON, f"experiment.max_n_iters={iterations}", *overrides)
    launching = time.monotonic() - began
    run.wait()
    return f"{summary(run)}; launched in {launching:.1f} s"


def agents(count):
    return trained(f"task.kwargs.n_agents={count}", "experiment.share_policy_params=false")


def groups(count):
    return trained(f"task.kwargs.n_agents={2 * count}", f"task.kwargs.n_groups={count}")


def metric_keys(count):
    return trained(f"task.kwargs.n_keys={count}")


def schedule_entries(count):
    """One in each of the first iterations, of 300."""
    entries = (
        f"- {{iteration: {n}, set: {{experiment.lr: {1e-3 / (n + 1):.9f}}}}}" for n in range(count)
    )
    file = Path(os.environ["MARLTUI_HOME"]) / "schedule.yaml"
    file.write_text("\n".join(["schedule:" if count else "schedule: []", *entries]))
    began = time.monotonic()
    run = marltui.launch(*COMMON, "experiment.max_n_iters=300", config=file)
    launched = time.monotonic()
    run.wait()
    took = f"launched in {launched - began:.1f} s, ran for {time.monotonic() - launched:.1f} s"
    return f"{summary(run)}; {took}"


def changes(count):
    run, seconds = marltui.launch(*COMMON, "experiment.max_n_frames=1e9"), []
    run.wait(iteration=3)
    run.pause()
    for number in range(count):
        began = time.monotonic()
        run.set(f"experiment.lr={1e-3 / (number + 1):.9f}")
        seconds.append(time.monotonic() - began)
    run.stop()
    return f"{median(seconds[-5:]):.2f} s for each of the last changes; {summary(run)}"


def log_mebibytes(count):
    """Written behind the supervisor's back, since it would have cut the log at its cap."""
    run = marltui.launch(*COMMON, "experiment.max_n_iters=1")
    run.wait()
    with (run.path / "log.txt").open("ab") as log:
        log.writelines((b"x" * 127 + b"\n") * 8192 for _ in range(count))
    began, command = time.monotonic(), [sys.executable, "-m", "marltui", "logs", run.id]
    *_, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    return f"`logs` takes {time.monotonic() - began:.1f} s and {usage.ru_maxrss / 1024:.0f} MiB"


SIZES = {
    agents: (4, 40, 400),
    groups: (2, 20),
    changes: (10, 100),
    schedule_entries: (0, 30, 100, 300),
    metric_keys: (6, 60),
    log_mebibytes: (80, 800),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=", ".join(each.__name__ for each in SIZES))
    only = parser.parse_args().only
    print(describe_machine())
    for measure, sizes in SIZES.items():
        for size in sizes if measure.__name__ in only or not only else ():
            with scratch_home():
                print(f"{size} {measure.__name__}: {measure(size)}", flush=True)


if __name__ == "__main__":
    main()
