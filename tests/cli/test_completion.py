import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from marltui.cli.app import app
from marltui.cli.completion import complete
from tests.cli.support import marltui
from tests.launchers.support import queued_sweep
from tests.support import stored_run
from tests.tui.terminal import Terminal


@pytest.fixture(autouse=True)
def runs(home):
    stored_run("calm-otter").checkpoints.add(
        lambda folder: None, iteration=7, frames=0, reason="manual", metrics_segment=0
    )
    stored_run("calm-wren")
    stored_run("hostile").path.rename(home / "calm; echo")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("co", "compare completion config"),
        ("status ca", "calm-otter calm-wren"),
        ("compare --metric return calm-otter --json calm-w", "calm-wren"),
        ("compare last --format ", "csv html latex markdown table"),
        ("eval calm-o --at ", "0001-i7"),
        ("export calm-o --agent ", "red_0 red_1"),
        ("export calm-o --o", "--out"),
        ("export calm-o --out ", ""),
        ("share calm-o o", "off on"),
        ("freeze calm-o --group ", "red"),
        ("launch experiment.gam", "experiment.gamma="),
        ("launch --name a task=vmas/nav", "task=vmas/navigation"),
        ("launch algorithm=ippo,qm", "algorithm=ippo,qmix"),
        ("launch algorithm.mixing", ""),
        ("launch algorithm=qmix algorithm.mixing", "algorithm.mixing_embed_dim="),
        ("plan task=vmas/balance task.pack", "task.package_mass="),
        ("launch model=gru model.hid", "model.hidden_size="),
        ("launch experiment.render=t", "experiment.render=true"),
        ("set calm-o experiment.l", "experiment.lr= experiment.lr_decay_start="),
        ("resume calm-o se", ""),
        ("fork calm-o se", "seed="),
        ("set nobody exp", ""),
        ("launch task=nothing exp", ""),
        ("status 'ca", ""),
    ],
)
def test_a_word_completes(line, expected):
    assert complete(app, f"marltui {line}") == expected.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("compare s", "solo-1 study study-0 study-1 study-2"),
        ("crossplay stu", "study study-0 study-1 study-2"),
        ("export stu", "study-0 study-1 study-2"),
        ("set study experiment.l", "experiment.lr= experiment.lr_decay_start="),
    ],
)
def test_a_sweep_completes_where_a_command_takes_one(line, expected):
    stored_run("solo-1")  # only looks like a sweep's
    with queued_sweep("study"):
        assert complete(app, f"marltui {line}") == expected.split()


def test_completing_loads_nothing_heavy():
    script = "import sys; from marltui.__main__ import main; main(); print(*sys.modules)"
    environment = os.environ | {"_MARLTUI_LINE": "marltui launch see"}
    first, *modules = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    ).split()
    assert first == "seed="
    assert not set(modules) & {"torch", "hydra", "numpy", "textual"}


SHELLS = {
    "bash": (["--norc"], "source {}"),
    "zsh": (["-f"], "autoload compinit && compinit -D -u && source {}"),
    "fish": (["--no-config", "--private"], "set fish_autosuggestion_enabled 0; source {}"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_works_in_a_real_shell(shell, tmp_path):
    if not (shutil.which(shell) and shutil.which("tmux")):
        pytest.skip(f"needs {shell} and tmux")
    options, load = SHELLS[shell]
    (script := tmp_path / "script").write_text(marltui("completion", shell).stdout)
    (tmp_path / "unique.yaml").touch()
    path = f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        terminal = Terminal(f"{folder}/tmux", "env", path, shell, *options)
        try:
            terminal.tmux("resize-window", "-x", 300)  # so that no line wraps
            line = f"cd {tmp_path}; {load.format(script)}; clear; expr 6 '*' 70"
            terminal.send(line, "Enter")
            terminal.see("^420")
            for typed, shown in (
                ("marltui lau", "marltui launch"),
                ("task=vmas/bala", "launch task=vmas/balance"),
                ("see", "balance seed="),
                ("3 --config uni", "seed=3 --config unique.yaml"),
            ):
                terminal.send("-l", f"{typed}\t")
                terminal.see(shown)
        finally:
            terminal.tmux("kill-server")
