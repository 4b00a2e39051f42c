"""Whether both groups' encoders keep moving on MeltingPot's orchard, with small batches."""

import math
from pathlib import Path

from common import describe_machine, scratch_home, train

EXAMPLES = Path(__file__).parents[1] / "examples"
COMMON = [
    "experiment.train_device=cpu",
    "experiment.max_n_iters=8",
    "experiment.evaluation=false",
    "experiment.loggers=[]",
]

# Overrides, and the names of the policy's encoder and head in the metrics.
RUNS = {
    "orchard": (
        [
            "experiment.on_policy_collected_frames_per_batch=48",
            "experiment.on_policy_n_envs_per_worker=2",
            "experiment.on_policy_minibatch_size=6",
            "experiment.on_policy_n_minibatch_iters=1",
        ],
        ("encoder", "head"),
    ),
    "orchard_masac": (
        [
            "experiment.off_policy_collected_frames_per_batch=200",
            "experiment.off_policy_n_envs_per_worker=2",
            "experiment.off_policy_train_batch_size=32",
            "experiment.off_policy_n_optimizer_steps=20",
        ],
        ("l1.encoder", "l2.head"),
    ),
}


def main():
    print(describe_machine())
    with scratch_home():
        for name, (overrides, parts) in RUNS.items():
            rows = train("--config", EXAMPLES / f"{name}.yaml", *COMMON, *overrides)
            finite = all(math.isfinite(float(value)) for row in rows for value in row.values())
            print(f"{name}: {len(rows)} iterations, every metric finite: {finite}")
            for group in ("pred_policy", "prey_policy"):
                encoder, head = (f"update_ratio/{group}/policy.{part}" for part in parts)
                ratios = [row[encoder] / row[head] for row in rows]
                print(
                    f"  {group}: the encoder's update ratio is {min(ratios):.2f} to "
                    f"{max(ratios):.2f} times the head's, and {rows[-1][encoder]:.1e} at the end",
                    flush=True,
                )


if __name__ == "__main__":
    main()
