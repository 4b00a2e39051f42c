"""The dashboard through a real sshd, which the test starts on loopback with keys of its own."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from marltui.runs.home import find_run
from tests.support import TINY, wait_for

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.fixture
def ssh(tmp_path, home):
    """Gives the command that runs marltui over SSH."""
    if SSHD is None:
        pytest.skip("needs openssh-server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # as root, it insists on that
    for name in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
        "KbdInteractiveAuthentication no\n"
    )
    log = tmp_path / "sshd.log"
    server = subprocess.Popen([SSHD, "-D", "-f", tmp_path / "sshd_config", "-E", log])

    def command(*arguments):
        passed_on = {
            "MARLTUI_HOME": home,
            "LANG": "C.UTF-8",
            "PYTHONPATH": Path(__file__).parents[2],
        }
        remote = [*(f"{k}={x}" for k, x in passed_on.items()), sys.executable, "-m", "marltui"]
        options = [f"UserKnownHostsFile={tmp_path}/known", "IdentitiesOnly=yes", "BatchMode=yes"]
        return [
            *("ssh", "-t", "-F", "/dev/null", "-i", tmp_path / "user", "-p", port),
            *(f"-o{option}" for option in options),
            f"{getpass.getuser()}@127.0.0.1",
            shlex.join(["exec", "env", *remote, *arguments]),
        ]

    try:
        wait_for(
            lambda: server.poll() is not None or (log.exists() and "listening" in log.read_text())
        )
        assert server.poll() is None, log.read_text()
        yield command, psutil.Process(server.pid)
    finally:
        server.terminate()
        server.wait()


def test_a_run_goes_on_through_a_cut_connection_and_is_attached_again(ssh, terminal):
    command, server = ssh
    first = terminal(*command("launch", *TINY, "--name", "far"))
    first.see(r"iterations 1–\d")
    first.send("c")
    first.see("applied checkpoint: saved 0001")
    first.send("s", "Enter")
    first.see("adversary unshared")
    run = find_run("far")
    learner, login = run.status().pid, server.children(recursive=True)
    assert any("launch" in process.cmdline() for process in login)

    first.process().kill()  # no goodbye, as when a laptop's lid closes and the link times out
    wait_for(lambda: not any(_is_alive(process) for process in login))
    when_cut = run.status().iteration
    wait_for(lambda: run.status().iteration > when_cut + 1)

    second = terminal(*command())
    second.see(r"far +● running")
    second.send("Enter")
    assert int(second.see(r"iterations 1–(\d+)")[1]) > when_cut
    second.see("adversary unshared")
    second.send("p")
    second.see("‖ paused")
    second.send("q", "q")
    wait_for(lambda: not second.tmux("list-panes"))
    assert (run.status().state, run.status().pid) == ("paused", learner)


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
