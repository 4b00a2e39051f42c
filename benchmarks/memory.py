"""`marltui plan` beside the peak that each run then reaches, on the host and on a GPU."""

import argparse
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import describe_machine, marltui, scratch_home
from faults import HOMING

TOLERANCE = 0.1
ORCHARD = [
    "--config",
    Path(__file__).parents[1] / "examples" / "orchard.yaml",
    "experiment.loggers=[]",
    "experiment.train_device=auto",
    "experiment.max_n_iters=1",
    "experiment.on_policy_n_envs_per_worker=2",
    "experiment.on_policy_n_minibatch_iters=1",
]
RUNS = {
    "small MLPs": ["experiment.max_n_iters=3"],
    "wide MLPs, unshared": [
        "model.num_cells=[2048,2048]",
        "critic_model.num_cells=[2048,2048]",
        "experiment.share_policy_params=false",
        "experiment.on_policy_collected_frames_per_batch=600",
        "experiment.on_policy_n_minibatch_iters=1",
        "experiment.max_n_iters=2",
    ],
    "LSTM, large minibatch": [
        "task=vmas/navigation",
        "model=lstm",
        "experiment.on_policy_collected_frames_per_batch=24000",
        "experiment.on_policy_n_envs_per_worker=600",
        "experiment.on_policy_minibatch_size=12000",
        "experiment.on_policy_n_minibatch_iters=1",
        "experiment.max_n_iters=2",
    ],
    "pixel replay": [
        *HOMING,
        "algorithm=iql",
        "task.kwargs.fault=pixels",
        "experiment.off_policy_collected_frames_per_batch=8000",
        "experiment.off_policy_n_optimizer_steps=5",
        "experiment.max_n_iters=6",
    ],
    # The next two weren't looked at when the forecast's allowances were set.
    "MASAC, 8 agents": [
        "algorithm=masac",
        "task=vmas/navigation",
        "task.n_agents=8",
        "experiment.off_policy_train_batch_size=1024",
        "experiment.off_policy_n_optimizer_steps=12",
        "experiment.max_n_iters=10",
    ],
    "GRU, envs in workers": [
        "task=rware/warehouse",
        "model=gru",
        "experiment.parallel_collection=true",
        "experiment.on_policy_n_envs_per_worker=10",
        "experiment.max_n_iters=3",
    ],
    "orchard, shared": [
        *ORCHARD,
        "experiment.share_policy_params=true",
        "experiment.on_policy_collected_frames_per_batch=80",
        "experiment.on_policy_minibatch_size=40",
    ],
    "orchard, unshared": [*ORCHARD, "experiment.on_policy_collected_frames_per_batch=200"],
}


def measured_peaks(arguments):
    """The host's is that of the learner with its env workers, up to its last checkpoint."""
    status = marltui("launch", "--detach", *arguments)
    learner, host = psutil.Process(status["pid"]), 0
    with suppress(psutil.NoSuchProcess):
        while True:
            family = (learner, *learner.children(recursive=True))
            host = max(host, sum(each.memory_info().rss for each in family))
            time.sleep(0.1)
    marltui("wait", status["id"])
    last = marltui("metrics", status["id"])[-1]
    marltui("rm", status["id"], "--yes")
    return {"host": max(host, last["memory/rss_peak"]), "gpu": last.get("memory/gpu_peak")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help="; ".join(RUNS))
    print(describe_machine())
    missed = []
    with scratch_home():
        for name in parser.parse_args().runs:
            arguments = [*RUNS[name], "experiment.evaluation=false"]
            planned = marltui("plan", *arguments)["memory"]
            for device, peak in measured_peaks(arguments).items():
                if peak:
                    predicted = planned[f"{device}_peak"]
                    error = predicted / peak - 1
                    sizes = f"planned {predicted / 2**20:.0f} MiB, measured {peak / 2**20:.0f} MiB"
                    print(f"{name}, {device}: {sizes}, {error:+.0%}", flush=True)
                    missed += [name] * (not 0 <= error <= TOLERANCE)
    if missed:
        raise SystemExit(f"Too low, or over {TOLERANCE:.0%} too high: {', '.join(missed)}")


if __name__ == "__main__":
    main()
