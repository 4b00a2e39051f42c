"""Telling the user what has happened, through `MARLTUI_NOTIFY` and `MARLTUI_NOTIFY_URLS`.

Each notice is delivered by a process of its own, so a notifier that hangs or fails harms no run.
Its output is dropped, since that could hold a secret URL, and must never reach a run's log.
"""

import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from marltui.processes import python
from marltui.runs.home import runs_of
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.status import Status, tally

PROGRAM, URLS = "MARLTUI_NOTIFY", "MARLTUI_NOTIFY_URLS"
MOST_SECONDS = 60
# Slurm kills what a job leaves behind.
SECONDS_IN_A_JOB = 15


def notify(run: str, state: str, message: str) -> None:
    if not (os.environ.get(PROGRAM) or os.environ.get(URLS)):
        return
    with suppress(OSError, subprocess.TimeoutExpired):
        process = subprocess.Popen(
            python("marltui.notifications"),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin is not None
        with process.stdin as given:
            given.write(
                json.dumps({"run": run, "state": state, "message": message[:4000]}).encode()
            )
        if "SLURM_JOB_ID" in os.environ and state in ("finished", "failed"):
            process.wait(SECONDS_IN_A_JOB)


def notify_of_end(run: Run) -> None:
    """A sweep's last run speaks for all, and a study's controller for its runs."""
    if not (status := run.status()).sweep:
        if status.state is not State.STOPPED:  # which was asked for
            notify(run.id, status.state, words_for_end(status))
    elif not status.study and (os.environ.get(PROGRAM) or os.environ.get(URLS)):
        statuses = [each.status() for each in runs_of(status.sweep)]
        states = {each.state for each in statuses}
        if (
            states - {State.STOPPED}
            and all(each.ended for each in states)
            and _is_first_to_tell(statuses)
        ):
            state = "failed" if any(each.state.ended_badly for each in statuses) else "finished"
            notify(status.sweep, state, f"The sweep {status.sweep} has {tally(statuses)}.")


def words_for_end(status: Status) -> str:
    if status.error:
        return f"{status.id} {status.state}. {status.error}"
    score = f", with {status.score_text}" if status.score_text else ""
    return f"{status.id} {status.state} after iteration {status.iteration}{score}."


def misconfiguration() -> list[str]:
    """For a launch to say, while somebody is there to read it."""
    faults = []
    if os.environ.get(PROGRAM) and not shutil.which((_program() or [""])[0]):
        faults.append(f"{PROGRAM} names no program that can be run, so it will get no notices.")
    if os.environ.get(URLS) and find_spec("apprise") is None:
        faults.append(
            f"{URLS} needs the notify extra. In marltui's folder: pip install '.[notify]'"
        )
    return faults


def _is_first_to_tell(statuses: list[Status]) -> bool:
    """Two runs may end together. A resume makes another occasion."""
    runs = [Run(status.path) for status in statuses]
    occasion = hashlib.sha256(str([(x.id, x.lifecycle().attempt) for x in runs]).encode())
    try:
        (runs[0].path / f".told-{occasion.hexdigest()[:12]}").touch(exist_ok=False)
    except OSError:
        return False
    return True


def _program() -> list[str]:
    """A path, or a command line."""
    given = os.path.expanduser(os.environ.get(PROGRAM, ""))  # noqa: PTH111 (it may be no path)
    with suppress(ValueError, OSError):
        return [given] if Path(given).is_file() else shlex.split(given)
    return []


def _deliver(text: str) -> None:
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(MOST_SECONDS)
    process = None
    with suppress(OSError):
        if program := _program():
            process = subprocess.Popen(program, stdin=subprocess.PIPE, text=True)
            assert process.stdin is not None
            with process.stdin as given:
                given.write(f"{text}\n")
    try:
        if urls := os.environ.get(URLS):
            import apprise

            notice = json.loads(text)
            title = f"marltui: {notice['run']} {notice['state']}"
            kind = "success" if notice["state"] == "finished" else "failure"
            apprise.Apprise(urls).notify(notice["message"], title, kind, body_format="text")
    finally:
        if process is not None:
            process.wait()


if __name__ == "__main__":
    _deliver(sys.stdin.read())
