"""`ls` over 5,000 runs against 500, and what the largest sweep costs to launch and to keep waiting.

python benchmarks/many_runs.py
"""

import shutil
import statistics
import subprocess
import sys
import time

import psutil
from common import describe_machine, marltui, scratch_home

SMALL = [
    "experiment.on_policy_collected_frames_per_batch=16",
    "experiment.on_policy_n_envs_per_worker=4",
    "experiment.on_policy_minibatch_size=8",
    "experiment.threads=1",
]
REPEATS = 5
IDLE_SECONDS = 20


def seconds_for(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "marltui", *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def listing():
    with scratch_home() as home:
        marltui("launch", *SMALL, "experiment.max_n_iters=3", "--name", "run0")
        records, medians = list((home / "run0").glob("*.json")), {}
        for n_runs in (500, 5000):
            for number in range(len(list(home.iterdir())), n_runs):
                (home / f"run{number}").mkdir()
                for record in records:  # all that `ls` reads
                    shutil.copy(record, home / f"run{number}")
            medians[n_runs] = statistics.median(seconds_for("ls") for _ in range(REPEATS))
            print(f"ls over {n_runs:,} runs: {medians[n_runs]:.2f} s", flush=True)
        print(f"ratio: {medians[5000] / medians[500]:.1f}")


def largest_sweep():
    with scratch_home() as home:
        sweep = ["-m", *SMALL, "seed=range(1000)", "launcher.max_parallel=1", "--name", "s"]
        print(f"launching 1,000 runs: {seconds_for('launch', *sweep, '--detach'):.0f} s")
        try:
            marltui("wait", "s-000", "--iteration", 1)
            marltui("pause", "s-000")
            [dispatcher] = [
                each
                for each in psutil.process_iter(["cmdline"])
                if {"marltui.launchers.local", str(home)} < set(each.info["cmdline"] or ())
            ]
            share = dispatcher.cpu_percent(IDLE_SECONDS)
            held = dispatcher.memory_info().rss / 2**20
            print(f"its dispatcher: {held:.0f} MiB, {share:.1f}% of a core")
            print(f"its status: {seconds_for('status', 's'):.1f} s")
        finally:
            marltui("kill", "s")


if __name__ == "__main__":
    print(describe_machine())
    listing()
    largest_sweep()
