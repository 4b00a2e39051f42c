"""Users' algorithms in real runs, where the viewer never imports them."""

import os
import signal
from pathlib import Path

import pytest
import torch

import marltui
from tests.support import EXAMPLES, TINY, game, learning_only, marltui_json, wait_for
from tests.support import marltui as command_line

OWN = Path(__file__).parent / "games" / "algorithms.py"


@pytest.mark.parametrize(
    ("code", "live"),
    [("smooth_mappo.py:SmoothMappo", "smoothness:2.0"), ("td3.py:Td3", "policy_delay:3")],
)
def test_a_run_that_switches_sharing_and_is_killed_has_the_unbroken_history(code, live):
    changes = "{iteration:2,share:false},{iteration:4,share:true}"
    overrides = [
        *TINY,
        f"algorithm={EXAMPLES}/{code}",
        f"schedule=[{changes},{{iteration:3,set:{{algorithm.{live}}}}}]",
        f"callbacks=[{EXAMPLES}/plateau.py:Plateau]",
        "experiment.off_policy_n_optimizer_steps=3",  # so that a delay runs across iterations
        "experiment.max_n_iters=25",
    ]
    unbroken, killed = marltui.launch(*overrides), marltui.launch(*overrides)
    killed.wait(iteration=5)
    os.kill(killed.status()["pid"], signal.SIGKILL)
    wait_for(lambda: any(event["kind"] == "restarting" for event in killed.events()))
    assert unbroken.wait()["algorithm"] == killed.wait()["algorithm"] == code.partition(":")[2]

    rows = [learning_only(row) for row in unbroken.metrics()]
    assert [learning_only(row) for row in killed.metrics()] == rows
    assert [row["snd/adversary"] > 0 for row in rows[:5]] == [False, False, True, True, False]


def test_plan_the_doctor_eval_and_export_need_no_more_code(tmp_path):
    overrides = [*game("Halves"), *TINY[1:], f"algorithm={OWN}:Warming", "experiment.max_n_iters=6"]
    planned = marltui_json("plan", *overrides)["groups"]["agent"]
    assert (planned["algorithm"], planned["parameters"]) == ("Warming", {"policy": 98 + 8 * 16})

    run = marltui.launch(*overrides)
    run.wait()
    assert "Every reward so far has been 0" in str(marltui_json("doctor", run.id))
    assert run.evaluate(episodes=1)["metrics"]["team_return"] == 0
    command_line("export", run.id, "--out", tmp_path / "policy.pt2")
    assert torch.export.load(tmp_path / "policy.pt2").module()(torch.ones(1, 4, 1)).tolist() == [
        [1] * 4
    ]


def test_an_error_on_import_gives_its_line(tmp_path):
    (tmp_path / "mine.py").write_text("import torch\nimport nothing_like_it\n")
    said = command_line("launch", f"algorithm={tmp_path}/mine.py:Mine", "--detach", expect=2).stderr
    assert "No module named 'nothing_like_it' (at mine.py, line 2)" in " ".join(said.split())
