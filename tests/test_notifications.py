"""Being told, through a program and through a server of the test's own."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from marltui.notifications import misconfiguration, notify
from marltui.runs.home import find_run, runs_of
from marltui.runs.studies import StudyFolder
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
            self.send_response(403 if "expired" in self.path else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MARLTUI_NOTIFY_URLS", f"json://127.0.0.1:{server.server_port}/s3cret")
        yield bodies
        server.shutdown()


def execute(*options, code="pass", expect=0):
    return marltui("exec", *options, "--", sys.executable, "-c", code, expect=expect)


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


def undelivered(*runs):
    messages = (event.message for run in runs for event in run.events.read())
    return sorted(x.partition("delivered to ")[2] for x in messages if "delivered" in x)


@pytest.mark.parametrize(
    ("urls", "wrong"),
    [
        ("{0} jsno://127.0.0.1/s3cret", ["2 of MARLTUI_NOTIFY_URLS (jsno://)"]),
        ("{0},json:// {0}", ["2 of MARLTUI_NOTIFY_URLS (json://)"]),
        ("{0} json:/127.0.0.1/s3cret", ["2 of MARLTUI_NOTIFY_URLS"]),
        ("s3cret {0} json//s3cret", ["1 of MARLTUI_NOTIFY_URLS", "3 of MARLTUI_NOTIFY_URLS"]),
        (" {0}?:name=two words, {0}\n", []),
    ],
)
def test_a_mistyped_url_is_named_by_position_and_scheme(monkeypatch, posted, urls, wrong):
    monkeypatch.setenv("MARLTUI_NOTIFY_URLS", urls.format(os.environ["MARLTUI_NOTIFY_URLS"]))
    expected = [f"Apprise doesn't understand URL {x}, so it will get no notices." for x in wrong]
    assert misconfiguration() == expected


def test_each_failed_delivery_is_in_the_events_without_its_secret(home, monkeypatch, posted):
    good = os.environ["MARLTUI_NOTIFY_URLS"]
    monkeypatch.setenv("MARLTUI_NOTIFY_URLS", f"jsno://127.0.0.1/s3cret {good}-expired {good}")
    monkeypatch.setenv("MARLTUI_NOTIFY", "sh -c 'echo s3cret >&2; exit 3'")
    said = execute("--name", "a").stderr
    assert "doesn't understand URL 1 of MARLTUI_NOTIFY_URLS (jsno://)" in said
    wait_for(lambda: len(posted) == 2 and len(undelivered(find_run("a"))) == 3)
    assert undelivered(find_run("a")) == [
        "MARLTUI_NOTIFY: it exited with status 3.",
        "URL 1 of MARLTUI_NOTIFY_URLS (jsno://): Apprise doesn't understand it.",
        "URL 2 of MARLTUI_NOTIFY_URLS (json://): the service refused it, or couldn't be reached.",
    ]
    files = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"s3cret" not in files + said.encode()


def test_a_sweep_and_a_study_are_told_of_a_failed_delivery(monkeypatch):
    monkeypatch.setenv("MARLTUI_NOTIFY", "no-such-program")
    words = "MARLTUI_NOTIFY: it couldn't be started."
    execute("--queue", "all", "--detach")
    assert wait_for(lambda: undelivered(*runs_of("all"))) == [words]
    (study := StudyFolder("study")).path.mkdir(parents=True)
    study.log_path.touch()
    notify("study", "finished", "It is over.")
    assert wait_for(study.log_path.read_text).endswith(f"wasn't delivered to {words}\n")


def test_a_notifier_that_runs_out_of_time_is_named_and_ended(monkeypatch):
    monkeypatch.setenv("MARLTUI_NOTIFY", "sleep 1000")
    code = "from marltui.notifications import _deliver; _deliver('{}', print, seconds=0.2)"
    done = subprocess.run(
        [sys.executable, "-uc", code], capture_output=True, text=True, start_new_session=True
    )
    assert done.stdout == "A notice wasn't delivered to MARLTUI_NOTIFY: it took more than 0.2 s.\n"
    assert done.returncode == -signal.SIGKILL
