"""Mean training return over the last 5 of 20 iterations, beside BenchMARL 1.5.2's."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from common import describe_machine, scratch_home, train

COMMON = [
    "experiment=base_experiment",
    "experiment.gamma=0.9",
    "experiment.max_n_iters=20",
    "experiment.evaluation=false",
    "experiment.create_json=false",
    "experiment.threads=1",
]
ON_POLICY = [
    "experiment.on_policy_n_envs_per_worker=60",
    "experiment.lr=3e-4",
    "experiment.on_policy_n_minibatch_iters=8",
]
OFF_POLICY = [
    "experiment.off_policy_n_envs_per_worker=60",
    "experiment.lr=1e-3",
    "experiment.off_policy_n_optimizer_steps=600",
    "model.num_cells=[64,64]",
    "critic_model.num_cells=[64,64]",
]
UNSHARED = "experiment.share_policy_params=false"

# Overrides, and BenchMARL's returns with them on seeds 0, 1, 2 and so on.
ROWS = {
    "mappo": (["task=vmas/navigation", *ON_POLICY], (0.89, 0.78, 0.91)),
    "ippo": (["task=vmas/navigation", UNSHARED, *ON_POLICY], (0.77, 0.72, 0.80)),
    "iddpg": (["task=vmas/navigation", *OFF_POLICY], (0.82, 0.84, 1.00)),
    "qmix": (["task=vmas/navigation", *OFF_POLICY], (0.73, 0.76, 0.78, 0.71, 0.75, 0.62)),
    "masac": (["task=vmas/balance", *OFF_POLICY], (33.9, 38.5, 31.1)),
}


def final_return(algorithm, seed, precision):
    given = [f"algorithm={algorithm}", f"seed={seed}", f"experiment.precision={precision}"]
    rows = train(*given, *COMMON, *ROWS[algorithm][0])
    return fmean(row["return/agents"] for row in rows[-5:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()

    print(describe_machine())
    missed = []
    with scratch_home(), ThreadPoolExecutor(arguments.jobs) as pool:
        started = {
            row: [
                pool.submit(final_return, row, seed, arguments.precision)
                for seed in arguments.seeds
            ]
            for row in arguments.rows
        }
        for row, futures in started.items():
            ours, peer = [future.result() for future in futures], ROWS[row][1]
            floor = fmean(peer) - (max(peer) - min(peer))
            seeds = ", ".join(f"{value:.2f}" for value in ours)
            means = f"mean {fmean(ours):.2f}, peer {fmean(peer):.2f}, floor {floor:.2f}"
            print(f"{row}: {seeds}; {means}", flush=True)
            if fmean(ours) < floor:
                missed.append(row)
    if missed:
        raise SystemExit(f"Below the peer by more than the range of its seeds: {', '.join(missed)}")


if __name__ == "__main__":
    main()
