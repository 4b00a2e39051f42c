"""Whether `marltui plan` predicts a run's peak, and whether a long run's memory stays flat."""

import time
from contextlib import suppress
from statistics import median

import psutil

from benchmarks.support.runner import MARLTUI, MIB, command, judged, launched, part, shrunk, sized
from benchmarks.support.terminal import Terminal
from benchmarks.support.workloads import (
    HOMING,
    NO_EVALUATION,
    UNSHARED,
    both_models,
    example,
    off_policy,
    on_policy,
    vmas,
)

ORCHARD = [
    *example("orchard", "experiment.loggers=[]", "experiment.train_device=auto"),
    *on_policy(envs=2, epochs=1),
]
# Each run's iterations and settings.
RUNS = {
    "default": (3, []),
    "wide": (
        2,
        [*both_models("num_cells=[2048,2048]"), UNSHARED, *on_policy(frames=600, epochs=1)],
    ),
    "lstm": (
        2,
        [
            *vmas("mappo", "navigation", "model=lstm"),
            *on_policy(frames=24000, envs=600, epochs=1, minibatch=12000),
        ],
    ),
    "pixels": (
        6,
        [*HOMING, "algorithm=iql", "task.kwargs.fault=pixels", *off_policy(frames=8000, steps=15)],
    ),
    "masac": (
        10,
        vmas("masac", "navigation", "task.n_agents=8", *off_policy(steps=12, batch=1024)),
    ),
    "workers": (
        5,
        [
            "task=rware/warehouse",
            "model=gru",
            "experiment.parallel_collection=true",
            *on_policy(envs=10),
        ],
    ),
    "orchard-shared": (
        1,
        [*ORCHARD, "experiment.share_policy_params=true", *on_policy(frames=80, minibatch=40)],
    ),
    "orchard-unshared": (1, [*ORCHARD, *on_policy(frames=200)]),
}


def measured_peaks(arguments):
    """The host's peak is that of the learner with its env workers, up to its last checkpoint."""
    with launched(*arguments) as run:
        host = 0
        with suppress(psutil.NoSuchProcess):
            while pid := run.status()["pid"]:
                family = (learner := psutil.Process(pid), *learner.children(recursive=True))
                host = max(host, sum(each.memory_info().rss for each in family))
                time.sleep(0.1)
        run.wait()
    last = run.metrics()[-1]
    run.remove()  # the orchard's checkpoints are large
    return {"host": max(host, last["memory/rss_peak"]), "gpu": last.get("memory/gpu_peak")}


@part(RUNS)
def plan(names):
    """The planned peak beside the measured one. A plan should be high, by a tenth at most."""
    for name in names:
        iterations, settings = RUNS[name]
        arguments = [*settings, f"experiment.max_n_iters={iterations}", NO_EVALUATION]
        planned = command("plan", *arguments, *shrunk())["memory"]
        for device, peak in measured_peaks(arguments).items():
            if peak:
                error = planned[f"{device}_peak"] / peak - 1
                yield {
                    "Run": f"{name}, {device}",
                    "Planned, MiB": f"{planned[f'{device}_peak'] / MIB:,.0f}",
                    "Measured": f"{peak / MIB:,.0f}",
                    "Error": judged(f"{error:+.0%}", 0 <= error <= 0.1),
                }


ONE_FRAME_AN_ITERATION = [
    *HOMING,
    "task.group_map={all:[red_0,red_1,red_2,blue_0,blue_1]}",
    "algorithm=iql",
    "model.num_cells=[8]",
    *off_policy(frames=1, envs=1, steps=1, batch=4, memory=500),
    "experiment.checkpoint_interval=200",
    "experiment.evaluation=true",
    "experiment.evaluation_interval=100",
    "experiment.evaluation_episodes=1",
    "experiment.threads=1",
]
MOST_GROWTH = 0.1
"""A viewer holds the history that it draws, which is 12 bytes a point."""


@part()
def endurance():
    """The memory and open files of each process, early and late in 20,000 iterations."""
    length, samples = sized(20_000, 400), []
    with (
        launched(*ONE_FRAME_AN_ITERATION, f"experiment.max_n_iters={length}") as run,
        Terminal([*MARLTUI, "attach", run.id], (120, 40)) as terminal,
    ):
        learner, viewer = psutil.Process(run.status()["pid"]), psutil.Process(terminal.pid)
        processes = {"learner": learner, "supervisor": learner.parent(), "viewer": viewer}
        while (done := run.status()["iteration"] / length) < 0.995:
            held = {name: (x.memory_info().rss / MIB, x.num_fds()) for name, x in processes.items()}
            samples.append((done, held))
            terminal.listen(sized(0.5, 0.05))
        run.wait()

    def medians(name, start):
        stretch = (held[name] for done, held in samples if start <= done < start + 0.1)
        return map(median, zip(*stretch, strict=True))

    for name in processes:
        (early, early_files), (late, late_files) = medians(name, 0.1), medians(name, 0.9)
        yield {
            "Process": name,
            "MiB": judged(f"{early:.1f} to {late:.1f}", late <= (1 + MOST_GROWTH) * early),
            "Open files": judged(f"{early_files:g} to {late_files:g}", late_files <= early_files),
        }
