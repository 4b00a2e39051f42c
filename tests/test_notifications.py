"""Being told, through a program and through a server of the test's own."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import marltui, marltui_json, wait_for


@pytest.fixture
def told(tmp_path, monkeypatch):
    (program := tmp_path / "tell me.sh").write_text(f"#!/bin/sh\ncat >> '{tmp_path}/told'\n")
    program.chmod(0o755)
    (tmp_path / "told").touch()
    monkeypatch.setenv("MARLTUI_NOTIFY", str(program))
    return lambda: [json.loads(line) for line in (tmp_path / "told").read_text().splitlines()]


@pytest.fixture
def posted(monkeypatch):
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MARLTUI_NOTIFY_URLS", f"json://127.0.0.1:{server.server_port}/s3cret")
        yield bodies
        server.shutdown()


def execute(*options, code="pass", expect=0):
    marltui("exec", *options, "--", sys.executable, "-c", code, expect=expect)


def test_a_failure_reaches_both_and_no_secret_reaches_the_run(home, told, posted):
    execute("--name", "doomed", code="1 / 0", expect=1)
    [notice], [body] = wait_for(told), wait_for(lambda: posted)
    assert (notice["run"], notice["state"]) == ("doomed", "failed")
    assert "ZeroDivisionError" in notice["message"] == body["message"]
    files = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert (b"s3cret" in files, b"tell me" in files) == (False, False)


def test_a_grave_finding_is_told_once_and_then_the_end(told):
    code = "import marltui_track as t\nwhile True: t.log({'loss/red/td': float('inf')})"
    execute("--name", "sick", "--detach", code=code)
    [notice] = wait_for(told)
    assert notice["message"] == "sick: non_finite_loss, red loss: loss/red/td is inf."
    marltui("stop", "sick")
    execute("--name", "well")
    assert [x["state"] for x in wait_for(lambda: told()[1:] and told())] == ["running", "finished"]


def test_a_sweep_tells_once(tmp_path, told):
    gate = tmp_path / "gate"
    code = f"import os, time\nwhile not os.path.exists('{gate}'): time.sleep(0.02)"
    for _ in range(3):
        execute("--queue", "all", "--detach", code=code)
    gate.touch()
    wait_for(told)
    execute("--name", "after")
    first, second = wait_for(lambda: told()[1:] and told())
    assert (first["message"], second["run"]) == ("The sweep all has 3 finished.", "after")


def test_a_notifier_that_hangs_holds_up_nothing(tmp_path, monkeypatch):
    gate = tmp_path / "gate"
    monkeypatch.setenv("MARLTUI_NOTIFY", f"sh -c 'until test -e {gate}; do sleep 0.1; done'")
    execute("--name", "done")
    assert marltui_json("rm", "done", "--yes") == {"id": "done", "removed": True}
    gate.touch()
