"""Runs in BenchMARL's own environment: one experiment, and a line of JSON for each iteration."""

import json
import re
import sys
import time
from pathlib import Path

import benchmarl
import hydra
import torch
from benchmarl.hydra_config import load_experiment_from_hydra


def main(overrides):
    torch.set_num_threads(1)
    task = next(each.removeprefix("task=") for each in overrides if each.startswith("task="))
    folder = Path(benchmarl.__file__).parent / "conf"
    with hydra.initialize_config_dir(str(folder), version_base=None):
        config = hydra.compose("config", overrides)
    experiment, began = load_experiment_from_hydra(config, task), time.monotonic()

    def report():
        # ru_maxrss would start from the peak of the process that launched this one.
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        row = {"time": time.monotonic() - began, "return": experiment.mean_return}
        print(json.dumps(row | {"memory/rss_peak": peak}), flush=True)

    experiment.logger.commit = report  # the last thing that an iteration does
    experiment.run()


if __name__ == "__main__":
    main(sys.argv[1:])
