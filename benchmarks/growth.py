"""Time and memory at a usual size and at ten times it, for all that marltui has many of."""

import os
import shutil
import subprocess
from functools import partial
from statistics import median
from time import perf_counter

import psutil

import marltui
from benchmarks.support.runner import (
    GAMES,
    MARLTUI,
    MIB,
    command,
    home,
    launched,
    part,
    seconds_each,
    sized,
    trained,
)
from benchmarks.support.workloads import NARROW, NO_EVALUATION, UNSHARED, on_policy, own_env

CROWD = [
    "algorithm=ippo",
    *own_env(f"{GAMES / 'crowd.py'}:Crowd"),
    "task.max_steps=25",
    *NARROW,
    *on_policy(frames=200, envs=4, epochs=4, minibatch=100),
    NO_EVALUATION,
    "experiment.threads=1",
]
# The sizes of each thing that an env has many of, and the settings for a size.
SIZES = {
    "agents": ((40, 400), lambda n: [f"task.kwargs.n_agents={n}", UNSHARED]),
    "groups": ((2, 20), lambda n: [f"task.kwargs.n_agents={2 * n}", f"task.kwargs.n_groups={n}"]),
    "keys": ((6, 60), lambda n: [f"task.kwargs.n_keys={n}"]),
}


def footprint(run):
    folder = sum(file.stat().st_size for file in run.path.rglob("*") if file.is_file())
    peak = run.metrics("memory/rss_peak")[-1]["memory/rss_peak"]
    return {"Memory, MiB": f"{peak / MIB:.0f}", "Run folder, MiB": f"{folder / MIB:.1f}"}


def seconds_for(*arguments):
    words = [*MARLTUI, *arguments]
    return seconds_each(partial(subprocess.run, words, stdout=subprocess.DEVNULL, check=True))


@part(SIZES)
def env(things):
    """An iteration, with more unshared agents, more groups, or more keys in `info`."""
    for thing in things:
        sizes, settings = SIZES[thing]
        for size in sized(sizes, [2]):
            run = trained(*CROWD, "experiment.max_n_iters=6", *settings(size))
            first, *rows = run.metrics()
            seconds = median(first["frames"] / row["fps"] for row in rows)
            diversity = median(row["time/diversity"] for row in rows) / seconds
            time = f"{seconds:.2f} s, {diversity:.0%} of it for diversity"
            yield {"With": f"{size} {thing}", "An iteration": time} | footprint(run)


@part()
def changes():
    """The last five of many live changes."""
    for count in sized((10, 100), [2]):
        with launched(*CROWD, "experiment.max_n_frames=1e9") as run:
            run.wait(iteration=3)
            run.pause()
            rates = (f"experiment.lr={1e-3 / (n + 1):.9f}" for n in range(count))
            seconds = [seconds_each(partial(run.set, rate)) for rate in rates]
            run.stop()
        yield {"Changes": count, "A change": f"{median(seconds[-5:]):.2f} s"} | footprint(run)


@part()
def schedule():
    """A run of 300 iterations, with an entry of a schedule in each of the first."""
    for count in sized((0, 30, 300), [2]):
        rates = (f"{{experiment.lr: {1e-3 / (n + 1):.9f}}}" for n in range(count))
        entries = (f"{{iteration: {n}, set: {rate}}}" for n, rate in enumerate(rates))
        (file := home() / "schedule.yaml").write_text(f"schedule: [{', '.join(entries)}]")
        with launched(*CROWD, "--config", file, f"experiment.max_n_iters={sized(300, 4)}") as run:
            seconds = seconds_each(run.wait)
        yield {"Entries": count, "A run": f"{seconds:.0f} s"} | footprint(run)


@part()
def log():
    """`marltui logs` on a log that is written behind the supervisor's back, and so isn't cut."""
    for mebibytes in sized((80, 800), [1]):
        run = trained(*CROWD, "experiment.max_n_iters=1")
        with (run.path / "log.txt").open("ab") as file:
            file.writelines((b"x" * 127 + b"\n") * 8192 for _ in range(mebibytes))
        began = perf_counter()
        process = subprocess.Popen([*MARLTUI, "logs", run.id], stdout=subprocess.DEVNULL)
        *_, usage = os.wait4(process.pid, 0)
        seconds, peak = perf_counter() - began, usage.ru_maxrss / 1024
        yield {"Log, MiB": mebibytes, "Time": f"{seconds:.1f} s", "Memory, MiB": f"{peak:.0f}"}


SMALL = [*on_policy(frames=16, envs=4, minibatch=8), "experiment.threads=1"]


@part()
def listing():
    """`marltui ls` over many ended runs, as the median of five."""
    first = trained(*SMALL, "experiment.max_n_iters=3", "--name", "run0").path
    for count in sized((500, 5000), [5]):
        for number in range(len(list(home().iterdir())), count):
            (folder := home() / f"run{number}").mkdir()
            for record in first.glob("*.json"):  # all that `ls` reads
                shutil.copy(record, folder)
        seconds = median(seconds_for("ls") for _ in range(sized(5, 1)))
        yield {"Runs": f"{count:,}", "ls": f"{seconds:.2f} s"}


@part()
def sweep():
    """What the largest sweep costs to launch, and to keep waiting."""
    given = [*SMALL, f"seed=range({sized(1000, 2)})", "launcher.max_parallel=1"]
    launching = seconds_for("launch", "-m", *given, "--name", "many", "--detach")
    try:
        first = min(marltui.list_runs("many"), key=lambda run: run.id)
        first.wait(iteration=1)
        first.pause()
        *_, dispatcher = [  # the child of the process that would replace it
            each
            for each in psutil.process_iter(["cmdline"])
            if {"marltui.studies", str(home())} < set(each.info["cmdline"] or ())
        ]
        share, held = dispatcher.cpu_percent(sized(20, 1)), dispatcher.memory_info().rss
        yield {
            "Launching": f"{launching:.0f} s",
            "Its status": f"{seconds_for('status', 'many'):.1f} s",
            "Its dispatcher": f"{held / MIB:.0f} MiB, {share:.1f}% of a core",
        }
    finally:
        command("kill", "many")
