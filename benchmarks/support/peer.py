"""BenchMARL 1.5.2, which needs an environment of its own."""

import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import platformdirs

from benchmarks.support.runner import UnavailableError, options, sized

PACKAGES = [
    "torch==2.13.0 torchrl==0.11.1 tensordict==0.11.0 hydra-core tqdm vmas==1.5.2",
    "--no-deps benchmarl==1.5.2",
]
QUIET = ["experiment.loggers=[]", "experiment.render=false", "experiment.create_json=false"]
SHORT = [
    "experiment.max_n_iters=2",
    "experiment.on_policy_n_minibatch_iters=1",
    "experiment.off_policy_n_optimizer_steps=1",
]


@cache
def python():
    folder = options.peer or platformdirs.user_cache_path("marltui") / "peer"
    program = folder / "bin" / "python"
    if not any(folder.glob("lib/*/site-packages/benchmarl")):
        if not options.install_peer:
            raise UnavailableError(f"BenchMARL isn't in {folder}. --install-peer puts it there.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in PACKAGES:
            subprocess.run([program, "-m", "pip", "install", "-q", *packages.split()], check=True)
    return program


def metrics(*overrides):
    """Trains on one thread, and returns each iteration's time, return and peak memory."""
    script = Path(__file__).with_name("peer_run.py")
    with tempfile.TemporaryDirectory() as folder:
        given = [*overrides, *QUIET, *sized([], SHORT), f"experiment.save_folder={folder}"]
        done = subprocess.run([python(), script, *given], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"BenchMARL ended with status {done.returncode}.\n{done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
