"""Memory and open files of the learner, the supervisor and a dashboard, over many iterations."""

import argparse
import shlex
import subprocess
import sys
import time
from statistics import median

import psutil
from common import describe_machine, marltui, scratch_home
from faults import HOMING

from marltui.runs.home import find_run

SHORT = [
    *HOMING,
    "task.group_map={all:[red_0,red_1,red_2,blue_0,blue_1]}",
    "algorithm=iql",
    "model.num_cells=[8]",
    "experiment.off_policy_collected_frames_per_batch=1",
    "experiment.off_policy_n_envs_per_worker=1",
    "experiment.off_policy_n_optimizer_steps=1",
    "experiment.off_policy_train_batch_size=4",
    "experiment.off_policy_memory_size=500",
    "experiment.checkpoint_interval=200",
    "experiment.evaluation=true",
    "experiment.evaluation_interval=100",
    "experiment.evaluation_episodes=1",
    "experiment.threads=1",
]
# A viewer holds the history that it draws, which is 12 bytes a point.
MOST_GROWTH = 0.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=20_000)
    n_iterations = parser.parse_args().iterations
    print(describe_machine())
    with scratch_home() as home:
        status = marltui("launch", "--detach", *SHORT, f"experiment.max_n_iters={n_iterations}")
        run, learner = find_run(status["id"]), psutil.Process(status["pid"])
        tmux = ["tmux", "-S", str(home / "tmux")]
        attach = "exec " + shlex.join([sys.executable, "-m", "marltui", "attach", run.id])
        start = ["new-session", "-d", "-x", "120", "-y", "40", "-P", "-F", "#{pane_pid}", attach]
        viewer = psutil.Process(int(subprocess.check_output([*tmux, *start])))
        processes = {"learner": learner, "supervisor": learner.parent(), "viewer": viewer}
        samples = []
        try:
            while (iteration := run.status().iteration) < n_iterations - 100:
                now = {k: (p.memory_info().rss / 2**20, p.num_fds()) for k, p in processes.items()}
                samples.append((iteration / n_iterations, now))
                time.sleep(0.5)
            marltui("wait", run.id)
        finally:
            subprocess.run([*tmux, "kill-server"], check=False)

    grew = []
    for name in processes:
        (early, early_files), (late, late_files) = (
            map(median, zip(*(now[name] for at, now in samples if low <= at < high), strict=True))
            for low, high in ((0.1, 0.2), (0.9, 1))
        )
        print(
            f"{name}: {early:.1f} to {late:.1f} MiB, {early_files:g} to {late_files:g} open files"
        )
        grew += [name] * (late > (1 + MOST_GROWTH) * early or late_files > early_files)
    if grew:
        raise SystemExit(f"Not flat: {', '.join(grew)}")


if __name__ == "__main__":
    main()
