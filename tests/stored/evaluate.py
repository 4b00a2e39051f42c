"""Stores what a release's `eval` gives for its stored runs, in `FOLDER/returns.json`.

Run `python evaluate.py FOLDER CASE...`, with that release's marltui on the path.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def returns_of(run):
    command = [sys.executable, "-P", "-m", "marltui", "eval", run, "--episodes", "5", "--json"]
    return json.loads(subprocess.check_output(command))["groups"]


def main(folder, cases):
    os.environ["PYTHONPATH"] += f":{folder}"
    returns = {}
    for case in cases:
        with tempfile.TemporaryDirectory() as home, tarfile.open(folder / f"{case}.tar.xz") as file:
            file.extractall(home, filter="data")
            os.environ["MARLTUI_HOME"] = home
            runs = sorted(path.parent.name for path in Path(home).glob("*/run.json"))
            returns[case] = {run: returns_of(run) for run in runs}
    (folder / "returns.json").write_text(json.dumps(returns, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
