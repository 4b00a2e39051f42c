"""`marltui exec`: a trainer of the user's own, with and without `marltui_track`."""

import os
import signal
import subprocess
import sys

import pytest

import marltui as api
from marltui.errors import MarltuiError
from marltui.runs.home import all_runs
from tests.support import EXAMPLES, marltui, marltui_json, wait_for

# Without site-packages, as in an environment that lacks marltui.
PYTHON = [sys.executable, "-S"]
LOOP = [*PYTHON, EXAMPLES / "plain_loop.py"]


def started(name, *command):
    marltui("exec", "--name", name, "--detach", "--", *command)
    return api.Run(name)


def script(code):
    return [*PYTHON, "-c", f"import marltui_track as track\n{code}"]


def test_a_plain_loop_pauses_checkpoints_takes_a_setting_and_restarts_where_it_was():
    run = started("loop", *LOOP, "--iterations", "100000")
    run.wait(iteration=3)
    run.pause()
    held = run.status()["iteration"]
    saved = run.checkpoint()["message"]
    run.set("lr=0.5")
    with pytest.raises(MarltuiError, match="Did you mean lr"):
        run.set("lrr=1")
    with pytest.raises(MarltuiError, match="runs your own trainer"):
        run.share(False)
    status = run.status()
    assert (status["state"], status["iteration"], status["task"]) == ("paused", held, "matching")
    assert saved.endswith(f"0001-i{held}")
    assert status["external"]["host_memory"] > 2**20

    run.resume()
    run.wait(iteration=held + 5)
    before = run.metrics("return/*", "lr")[: held + 5]
    os.kill(run.status()["external"]["pids"][0], signal.SIGKILL)
    wait_for(lambda: sum(x["kind"] == "started" for x in run.events()) == 2)
    run.wait(iteration=held + 5)
    run.stop()
    assert run.metrics("return/*", "lr")[: held + 5] == before
    assert [row["lr"] for row in before[held - 1 : held + 1]] == [0.2, 0.5]
    assert run.status()["saved_iteration"] == run.status()["iteration"]


def test_runs_in_a_queue_are_compared_over_their_seeds():
    for seed in ("1", "2"):
        command = [*LOOP, "--iterations", "30", "--seed", seed]
        marltui("exec", "--queue", "own", "launcher.max_parallel=1", "--detach", "--", *command)
    marltui("wait", "own")
    report = marltui_json("compare", "own")
    assert [each["runs"] for each in report["variants"]] == [["own-00", "own-01"]]
    assert report["results"][0]["tasks"] == {"matching": 600}


def test_a_script_that_isnt_changed_has_a_state_a_log_and_stop():
    run = started("deaf", *PYTHON, "-c", "import signal; print('up'); signal.pause()")
    wait_for(lambda: "up" in marltui_json("logs", "deaf"))
    assert "hasn't called track.log" in marltui("pause", "deaf", expect=1).stderr
    [pid] = wait_for(lambda: run.status()["external"]["pids"])
    run.stop()
    assert run.status()["state"] == "stopped"
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_failure_gives_its_last_line_and_a_missing_program_leaves_no_run():
    assert "Can't run nothing-there" in marltui("exec", "--", "nothing-there", expect=2).stderr
    assert all_runs() == []
    said = marltui("exec", "--", *PYTHON, "-c", "1 / 0", expect=1).stderr
    assert "status 1. Its last line: ZeroDivisionError" in said


def test_the_doctor_names_a_nan_and_a_save_that_fails_harms_nothing():
    run = started(
        "sick",
        *script(
            "track.on_checkpoint(lambda folder: 1 / 0)\n"
            "while True: track.log({'loss/red/critic': float('nan'), 'word': 'x'})"
        ),
    )
    with pytest.raises(MarltuiError, match="ZeroDivisionError"):
        wait_for(lambda: run.status()["iteration"]) and run.checkpoint()
    run.kill()
    [finding] = marltui_json("doctor", "sick")["findings"]
    assert (finding["rule"], finding["group"]) == ("non_finite_loss", "red")
    assert run.status()["checkpoints"] == []


def test_the_same_script_runs_outside_exec_beside_a_copy_of_the_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    marltui("setup", "track")
    (tmp_path / "train.py").write_bytes(LOOP[-1].read_bytes())
    command = [*PYTHON, "-E", "train.py", "--iterations", "2"]
    assert subprocess.run(command, check=False).returncode == 0
