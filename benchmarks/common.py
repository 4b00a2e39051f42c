"""Running marltui as a user would, in a home that is thrown away."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_home():
    with tempfile.TemporaryDirectory(prefix="marltui-") as folder:
        os.environ["MARLTUI_HOME"] = folder
        yield Path(folder)


def marltui(*arguments):
    command = [sys.executable, "-m", "marltui", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def train(*overrides):
    """A whole run's metrics, one mapping an iteration."""
    return marltui("metrics", marltui("launch", "--wait", *overrides)["id"])


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores"
