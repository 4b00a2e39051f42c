"""Mean training return over the last 5 of 20 iterations, beside BenchMARL 1.5.2's."""

import argparse
from pathlib import Path
from statistics import fmean, stdev

import stored
from common import describe_machine
from peer_side import DEFAULT_FOLDER, install_peer, peer_rows

COMMON = [
    "experiment.gamma=0.9",
    "experiment.max_n_iters=20",
    "experiment.evaluation=false",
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

ROWS = {
    "mappo": ["algorithm=mappo", "task=vmas/navigation", *ON_POLICY],
    "ippo": ["algorithm=ippo", "task=vmas/navigation", UNSHARED, *ON_POLICY],
    "iddpg": ["algorithm=iddpg", "task=vmas/navigation", *OFF_POLICY],
    "qmix": ["algorithm=qmix", "task=vmas/navigation", *OFF_POLICY],
    "masac": ["algorithm=masac", "task=vmas/balance", *OFF_POLICY],
}
# Each is run by marltui alone, beside the row that it changes.
ABLATIONS = {
    "qmix-compiled": [*ROWS["qmix"], "experiment.compile_env=true"],
    "qmix-ending": [
        "algorithm=qmix",
        "task=vmas/custom",
        f"task.env={Path(__file__).with_name('ending_navigation.py')}",
        "task.kwargs={n_agents:3,shared_rew:false}",
        *OFF_POLICY,
    ],
}
# QMIX's seeds vary too much for five to tell.
SEEDS = dict.fromkeys(["qmix", *ABLATIONS], 10)
UNCOMPILED = ["experiment=base_experiment", "experiment.compile_env=false"]


def returns(row, side, peer_folder):
    def measure(key):
        given = [*COMMON, *(ROWS | ABLATIONS)[row], f"seed={key.rpartition('.')[2]}"]
        if side == "benchmarl":
            each = [x["return"] for x in peer_rows(install_peer(peer_folder), 1, given)]
        else:
            run = stored.finished(key, *UNCOMPILED, *given)
            each = [x["return/agents"] for x in run.metrics()]
        return float(f"{fmean(each[-5:]):.3g}")

    keys = (f"{row}.{side}.{seed}" for seed in range(SEEDS.get(row, 5)))
    values = [stored.remembered("learning", key, measure) for key in keys]
    error = stdev(values) / len(values) ** 0.5
    print(f"{row}, {side}: {values}, mean {fmean(values):.3g} ± {error:.2g}", flush=True)
    return values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    rows = [*ROWS, *ABLATIONS]
    parser.add_argument("rows", nargs="*", default=rows, help=", ".join(rows))
    parser.add_argument("--peer", type=Path, default=DEFAULT_FOLDER)
    arguments, missed = parser.parse_args(), []
    print(describe_machine())
    for row in arguments.rows:
        ours = returns(row, "marltui", arguments.peer)
        if row in ROWS:
            peer = returns(row, "benchmarl", arguments.peer)
            missed += [row] * (fmean(ours) < fmean(peer) - (max(peer) - min(peer)))
    if missed:
        raise SystemExit(f"Below the peer by more than the range of its seeds: {', '.join(missed)}")


if __name__ == "__main__":
    main()
