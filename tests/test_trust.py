"""Another user's code runs only once you have agreed."""

import os
import pty
import subprocess
import sys

import pytest

import marltui as api
from marltui.errors import MarltuiError
from marltui.policy import load_policy
from tests.support import TINY, marltui, marltui_json

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can give a run to another user")
ONE = [
    *TINY,
    "experiment.max_n_iters=1",
    "experiment.compile_env=false",
    "experiment.final_episodes=0",
]


def given_away(run):
    run.wait()
    for path in (run.path, *run.path.rglob("*")):
        os.chown(path, 4242, -1)
    return run


def answered(answer, *words):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [sys.executable, "-m", "marltui", *words]
    return subprocess.run(command, stdin=theirs, capture_output=True, text=True)


def test_nothing_imports_it_until_it_is_trusted_which_is_asked_once(tmp_path):
    mark = tmp_path / "imported"
    (tmp_path / "theirs.py").write_text(f"open({str(mark)!r}, 'w')\nclass Watch: ...")
    (tmp_path / "player.py").write_text("import theirs\nact = lambda observation: observation[:2]")
    code = f"groups.agent.plays={tmp_path / 'player.py'}:act"
    run = given_away(api.launch(*ONE, code, name="theirs"))
    mark.unlink()
    out = tmp_path / "out"
    for words in (
        ["eval", "theirs"],
        ["gif", "theirs", "--out", out],
        ["export", "theirs", "--out", out],
        ["resume", "theirs", "experiment.max_n_iters=2"],
        ["set", "theirs", "experiment.lr=0.1"],
        ["fork", "theirs"],
        ["try", "theirs", "experiment.lr=0.1"],
        ["launch", *ONE, "groups.adversary.plays=theirs"],
    ):
        said = " ".join(marltui(*words, expect=1).stderr.split())
        assert "the code of theirs, which user 4242 owns" in said
        assert "add --trust" in said
    with pytest.raises(MarltuiError, match="with your rights"):
        load_policy("theirs")
    assert answered(b"n\n", "eval", "theirs").returncode == 1
    assert [each["id"] for each in marltui_json("ls")] == ["theirs"]
    assert not mark.exists()

    assert "Trust it?" in answered(b"y\n", "eval", "theirs").stderr
    assert mark.exists()
    assert run.evaluate(episodes=1)["checkpoint"] == "0001-i1"


def test_a_flag_stands_in_for_a_terminal_and_holds_for_that_run_alone():
    for name in ("a", "b"):
        marltui("exec", "--name", name, "--", "false", expect=1)
        os.chown(api.Run(name).path, 4242, -1)
    marltui("resume", "a", "--trust")
    marltui("wait", "a", expect=1)
    marltui("resume", "a")
    assert "add --trust" in " ".join(marltui("resume", "b", expect=1).stderr.split())


def test_a_run_with_no_code_of_theirs_needs_no_trust():
    assert given_away(api.launch(*ONE)).evaluate(episodes=1)["episodes"] == 1
