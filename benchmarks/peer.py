"""Runs in BenchMARL's own environment: one experiment, and a line of JSON for each iteration."""

import json
import os
import resource
import sys
import tempfile
import time
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import hydra
import torch

QUIET = ["experiment.loggers=[]", "experiment.render=false", "experiment.create_json=false"]


def offer_substrates():
    """Without the package's `__init__`, whose TensorFlow would count against BenchMARL's memory."""
    spec = ModuleSpec("meltingpot", loader=None, is_package=True)
    spec.submodule_search_locations = [os.environ["MELTINGPOT_FOLDER"]]
    sys.modules["meltingpot"] = module_from_spec(spec)


def main(threads, *overrides):
    offer_substrates()  # TorchRL looks for them as it is imported
    import benchmarl
    from benchmarl.hydra_config import load_experiment_from_hydra

    torch.set_num_threads(int(threads))
    task = next(each.removeprefix("task=") for each in overrides if each.startswith("task="))
    with tempfile.TemporaryDirectory() as folder:
        with hydra.initialize_config_dir(
            str(Path(benchmarl.__file__).parent / "conf"), version_base=None
        ):
            config = hydra.compose(
                "config", [*overrides, *QUIET, f"experiment.save_folder={folder}"]
            )
        experiment, began = load_experiment_from_hydra(config, task), time.monotonic()

        def report():
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            row = {"time": time.monotonic() - began, "return": experiment.mean_return}
            print(json.dumps(row | {"memory/rss_peak": peak}), flush=True)

        experiment.logger.commit = report  # the last thing that an iteration does
        experiment.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
