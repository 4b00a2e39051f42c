"""BenchMARL 1.5.2 in an environment of its own, as the benchmarks see it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

from marltui.config.extras import meltingpot_folder

DEFAULT_FOLDER = platformdirs.user_cache_path("marltui") / "peer"
# By the package whose presence says that they are installed.
PACKAGES = {
    "vmas": "torch==2.13.0 torchrl==0.11.1 tensordict==0.11.0 hydra-core tqdm vmas==1.5.2",
    "benchmarl": "--no-deps benchmarl==1.5.2",
}
MELTINGPOT = {
    "dmlab2d": "dmlab2d absl-py dm-env dm-tree immutabledict ml-collections reactivex chex"
}


def install_peer(folder, with_meltingpot=False):
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    for sign, packages in (PACKAGES | (MELTINGPOT if with_meltingpot else {})).items():
        if subprocess.run([python, "-m", "pip", "show", "-q", sign], check=False).returncode:
            subprocess.run([python, "-m", "pip", "install", "-q", *packages.split()], check=True)
    return python


def peer_rows(python, threads, overrides):
    """Each iteration's figures as it ends. Closing the generator ends the run."""
    command = [python, Path(__file__).with_name("peer.py"), str(threads), *overrides]
    environment = os.environ | {"MELTINGPOT_FOLDER": str(meltingpot_folder())}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as process,
    ):
        try:
            yield from (json.loads(line) for line in process.stdout if line.startswith(b"{"))
            if process.wait():
                log.seek(0)
                sys.exit(f"BenchMARL ended with status {process.returncode}.\n{log.read()}")
        finally:
            process.kill()
