"""The default run's speed and memory on the CPU and, where there is one, on a GPU."""

from statistics import median

import torch
from common import describe_machine, scratch_home, train

PLACEMENTS = [("cpu", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")]


def main():
    has_gpu = torch.cuda.is_available()
    print(describe_machine(), "and", torch.cuda.get_device_name() if has_gpu else "no GPU")
    with scratch_home():
        for sampling, training in PLACEMENTS if has_gpu else PLACEMENTS[:1]:
            rows = train(
                f"experiment.sampling_device={sampling}",
                f"experiment.train_device={training}",
                "experiment.max_n_iters=8",
            )
            fps = median(row["fps"] for row in rows[2:])  # the first ones warm up
            host, gpu = (rows[-1].get(key, 0) / 2**20 for key in ("memory/rss", "memory/gpu_peak"))
            print(
                f"sampling on {sampling}, training on {training}: {fps:.0f} fps, "
                f"host {host:.0f} MiB, GPU peak {gpu:.0f} MiB"
            )


if __name__ == "__main__":
    main()
