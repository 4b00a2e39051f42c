"""The installed command in a real terminal."""

import re
import sys

import psutil
import pytest

from marltui.runs.home import find_run
from tests.support import TINY, stored_run, wait_for
from tests.tui.support import trained_run


def test_a_run_outlives_its_terminal_and_two_viewers_attach(terminal):
    launcher = terminal(sys.executable, "-m", "marltui", "launch", *TINY, "--name", "kept")
    launcher.see(r"iterations 1–\d")
    viewer = launcher.process()
    doomed = [viewer, *viewer.children(recursive=True)]
    launcher.tmux("kill-server")
    for process in psutil.wait_procs(doomed, timeout=5)[1]:
        process.kill()

    run = find_run("kept")
    when_killed = run.status().iteration
    wait_for(lambda: run.status().iteration > when_killed + 1)
    first, second = (terminal(sys.executable, "-m", "marltui", "attach", "kept") for _ in range(2))
    for each in (first, second):
        assert int(each.see(r"iterations 1–(\d+)")[1]) > when_killed
    first.send("p")
    second.see("‖ paused")
    first.send("s", "Enter")  # in one burst, as over a slow link
    second.see(r"adversary +unshared")

    first.send("C-c")
    wait_for(lambda: not first.tmux("list-panes"))
    assert run.status().state == "paused"


def test_attach_never_imports_torch(terminal, tmp_path):
    stored_run("a", [{"return/red": 1.0}])
    report = tmp_path / "modules"
    script = (
        "import atexit, pathlib, sys; from marltui.__main__ import main;"
        f"atexit.register(lambda: pathlib.Path({str(report)!r}).write_text(' '.join(sys.modules)));"
        "main()"
    )
    viewer = terminal(sys.executable, "-c", script, "attach", "a")
    viewer.see("iterations 1–1")
    viewer.send("q")
    modules = set(wait_for(lambda: report.exists() and report.read_text()).split())
    assert "textual" in modules
    assert not modules & {"torch", "torchrl", "tensordict", "vmas"}


def test_a_fault_in_the_dashboard_is_a_few_lines_and_a_file(terminal, tmp_path):
    script = "from marltui.tui.screens.runs import RunsScreen as S; S.draw = lambda *_: 1 / 0;"
    script += "from marltui.__main__ import main; main()"
    shell = f'TMPDIR={tmp_path} {sys.executable} -c "{script}"; echo "exit $?"; read line'
    shown = terminal("sh", "-c", shell).see("exit 1").string
    assert "the dashboard failed. ZeroDivisionError" in shown
    assert "Traceback" not in shown
    assert "Traceback" in next(tmp_path.glob("marltui-*.txt")).read_text()


def attached(terminal, *environment):
    trained_run("a", dying=True)
    viewer = terminal("env", *environment, sys.executable, "-m", "marltui", "attach", "a")
    viewer.see("critic loss")
    return viewer


def colours_in(viewer):
    """The kinds of colour among the codes on the screen."""
    codes = ";".join(re.findall(r"\x1b\[([\d;]*)m", viewer.tmux("capture-pane", "-p", "-e")))
    kinds = {"true": r"[34]8;2;", "256": r"[34]8;5;", "16": r"\b([349]|10)[0-7]\b"}
    basic = re.sub(r"[34]8;(5;\d+|2(;\d+){3})", "", codes)
    return {
        kind for kind, code in kinds.items() if re.search(code, basic if kind == "16" else codes)
    }


@pytest.mark.parametrize(
    ("environment", "kinds"),
    [("TERM=xterm-256color", {"256"}), ("TERM=xterm", {"16"}), ("NO_COLOR=1", set())],
)
def test_a_terminal_gets_only_the_colours_that_it_has(terminal, environment, kinds):
    assert colours_in(attached(terminal, environment)) == kinds


def test_a_light_terminal_gets_the_light_theme_and_t_changes_it(terminal):
    viewer = attached(terminal, "TERM=xterm-256color", "COLORFGBG=0;15")
    assert "48;5;231m" in viewer.tmux("capture-pane", "-p", "-e")
    viewer.send("t")
    viewer.see("theme dark")
    wait_for(lambda: "48;5;231m" not in viewer.tmux("capture-pane", "-p", "-e"))


def test_a_terminal_without_utf8_gets_ascii(terminal):
    viewer = attached(terminal, "PYTHONIOENCODING=ascii")
    assert viewer.see(r"iterations 1-60").string.isascii()
    viewer.send("7")
    assert viewer.see(r"encoder.0 %+=+x{20}").string.isascii()


def test_after_keys_and_resizes_the_terminal_holds_what_a_fresh_viewer_would_draw(terminal):
    def below_the_readings(viewer):
        return viewer.tmux("capture-pane", "-p").splitlines()[6:]

    used = attached(terminal)
    for (width, height), keys in (((250, 70), "6jjz"), ((30, 9), "2j"), ((80, 24), "g1")):
        used.tmux("resize-window", "-x", width, "-y", height)
        used.send(*keys, "?")
        used.see("Keys")
        used.send("Escape", "y", "y")  # in one burst, which reads as Alt+y
        wait_for(lambda: "Keys" not in used.tmux("capture-pane", "-p"))
    fresh = terminal(sys.executable, "-m", "marltui", "attach", "a")
    fresh.see("critic loss")
    wait_for(lambda: below_the_readings(used) == below_the_readings(fresh))
