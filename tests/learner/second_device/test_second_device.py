"""The GPU's path, without a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest

from marltui.runs.home import find_run
from tests.support import TINY, marltui, marltui_json


@pytest.mark.timeout(900)
def test_the_cases_pass_on_a_second_device(tmp_path):
    cases = Path(__file__).with_name("cases.py")
    words = [
        sys.executable,
        "-m",
        "pytest",
        cases,
        "-q",
        "--tb=short",
        f"--basetemp={tmp_path}/own",
    ]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_launch_says_what_auto_chose_and_outlives_its_gpu(monkeypatch):
    monkeypatch.setenv("TESTS_PATCH", str(Path(__file__).with_name("as_a_gpu.py")))
    given = [*TINY, "experiment.train_device=auto", "experiment.max_n_iters=4"]
    marltui("launch", *given, "experiment.checkpoint_interval=16", "--name", "a", "--wait")
    status, run = marltui_json("status", "a"), find_run("a")
    assert (status["state"], status["iteration"]) == ("finished", 4)
    said = " ".join(x.message for x in run.events.read() if x.kind == "notice")
    assert "Chose envs on second:0 and training on second:0." in said
    assert said.count("The GPU failed.") == 2
    assert run.progress().machine.train_device == "cpu"
