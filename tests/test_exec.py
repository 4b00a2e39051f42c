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


SAVING = """
import time
track.on_checkpoint(lambda folder: (folder / "n").write_text(str(n)))
start = int((track.restored / "n").read_text()) if track.restored else 0
for n in range(start + 1, 6):
    track.log({"n": n})
"""


def test_a_command_that_falls_silent_is_stalled_and_then_restarted():
    hang = "    time.sleep(1000 if n == 3 and not start else 0.01)"
    quick = ["launcher.stall_seconds=0.5", "experiment.checkpoint_seconds=0.001"]
    marltui("exec", "--name", "hung", "--detach", *quick, "--", *script(SAVING + hang))
    run = api.Run("hung")
    assert "The command has fallen silent" in wait_for(lambda: run.status()["error"])
    assert run.status()["state"] == "stalled"
    assert run.wait()["state"] == "finished"
    assert [row["n"] for row in run.metrics()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("logs", ["track.log({})", "print('going')"])
def test_a_stalled_command_with_no_checkpoint_is_left_until_it_is_stopped(logs):
    code = f"import time\nfor n in range(4): {logs}; time.sleep(0.2)\ntime.sleep(1000)"
    marltui("exec", "--name", "hung", "--detach", "launcher.stall_seconds=0.2", "--", *script(code))
    run = api.Run("hung")
    wait_for(lambda: run.status()["state"] == "stalled")
    run.stop()
    assert run.status()["state"] == "stopped"
    assert "restarting" not in [event["kind"] for event in run.events()]


def test_long_iterations_are_no_hang():
    code = "import time\nfor n in range(3): time.sleep(2); track.log({})"
    marltui("exec", "--name", "slow", "launcher.stall_seconds=1", "--", *script(code))
    assert "stalled" not in [event["kind"] for event in api.Run("slow").events()]


@pytest.mark.parametrize(("end", "kept"), [("", ["5"]), ("raise SystemExit(3)", []), ("1 / 0", [])])
def test_a_clean_exit_keeps_the_last_weights(end, kept):
    marltui("exec", "--name", "a", "--", *script(SAVING + end), expect=int(bool(end)))
    assert [x.read_text() for x in api.Run("a").path.glob("checkpoints/*/trainer/n")] == kept


def test_a_long_temporary_folder_is_no_obstacle(tmp_path, monkeypatch):
    (folder := tmp_path / ("t" * 120)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    assert started("a", *script(SAVING)).wait()["iteration"] == 5


def test_each_run_of_a_queue_has_its_own_variables(home, tmp_path, monkeypatch):
    waits = f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)"
    code = f"import os, time\n{waits}\ntrack.log({{'x': int(os.environ.get('X', 0))}})"
    for value in ("1", "2", "3", None):
        monkeypatch.setenv("X", value) if value else monkeypatch.delenv("X")
        marltui("exec", "--queue", "q", "launcher.max_parallel=1", "--detach", "--", *script(code))
    (tmp_path / "go").touch()
    marltui("wait", "q")
    assert [run.metrics()[0]["x"] for run in api.list_runs("q")] == [1, 2, 3, 0]
    assert list(home.glob(".secrets/*")) == []


def test_runs_of_an_edited_script_are_not_pooled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.py").write_text("import marltui_track, pay\nmarltui_track.log(pay.ROW)")
    for name, wage in ("a1", "b1", "c2"):
        (tmp_path / "pay.py").write_text(f"ROW = {{'return/all': {wage}}}")
        marltui("exec", "--name", name, "--", *PYTHON, "-B", "t.py", "--seed", ord(name))
    report = marltui_json("compare", "a", "b", "c")
    assert [each["runs"] for each in report["variants"]] == [["a", "b"], ["c"]]
    assert "The runs differ in their code, and are not pooled: pay.py." in report["notes"]


def test_a_resume_follows_a_project_that_has_moved(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")
    code = "import marltui_track as t, os\nt.log({})\nassert os.getcwd().endswith('new')"
    (tmp_path / "old" / "t.py").write_text(code)
    marltui("exec", "--name", "a", "--", *PYTHON, "t.py", expect=1)
    (tmp_path / "old").rename(tmp_path / "new")
    monkeypatch.chdir(tmp_path)
    assert "which is gone" in marltui("resume", "a", expect=1).stderr
    monkeypatch.chdir(tmp_path / "new")
    marltui("resume", "a")
    assert api.Run("a").wait()["state"] == "finished"
