"""`marltui eval` of a local sweep, beside runs that train."""

import json
import subprocess
import sys

from marltui import api
from marltui.runs.home import find_run
from tests.support import TINY, game, marltui, marltui_json


def test_a_sweeps_evaluations_wait_for_its_live_run_and_a_fault_stops_no_other(home):
    given = [*TINY, *game("Game"), "seed=0,1,2", "launcher.max_parallel=1"]
    live, cancelled, queued = api.sweep(*given, name="s")
    cancelled.stop()
    queued.pause()
    live.wait(iteration=1)
    live.checkpoint()
    pid = live.status()["pid"]
    assert marltui_json("eval", "s-0", "--episodes", 2)["episodes"] == 2  # which doesn't wait
    assert "takes task.KEY" in marltui("eval", "s", "seed=1", expect=1).stderr  # nor does this

    words = ["eval", "s", "--episodes", "3", "--as", "again", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "marltui", *words], **pipes) as command:
        try:
            assert command.stderr.readline() == (
                "The evaluation of s-0 is queued: "
                "waits for another run to end (launcher.max_parallel=1).\n"
            )
            assert (live.status()["state"], live.status()["pid"]) == ("running", pid)
        finally:
            live.stop()
        printed, said = command.communicate()

    [result] = json.loads(printed)
    newest = live.status()["checkpoints"][-1]["id"]
    assert (result["id"], result["checkpoint"], command.returncode) == ("s-0", newest, 1)
    assert find_run("s-0").evaluations.read("again").metrics == result["metrics"]
    assert "2 of 3 runs couldn't be evaluated" in said
    assert [x.status()["state"] for x in (live, queued)] == ["stopped", "paused"]
    assert not list(home.glob(".queues/eval*"))
    queued.stop()
