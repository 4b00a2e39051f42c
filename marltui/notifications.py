"""Telling the user what has happened, through `MARLTUI_NOTIFY` and `MARLTUI_NOTIFY_URLS`.

Each notice is delivered by a process of its own, so a notifier that hangs or fails harms no run.
The notifier's output is dropped, since it could hold a secret URL, which no log may get.
A failure is told in words of our own, which name a URL only by its position and scheme.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any

from marltui.errors import MarltuiError
from marltui.processes import located, python
from marltui.runs.control.status import Status, tally
from marltui.runs.home import runs_of
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.runs.studies import StudyFolder

PROGRAM, URLS = "MARLTUI_NOTIFY", "MARLTUI_NOTIFY_URLS"
MOST_SECONDS = 60
# Slurm kills what a job leaves behind.
SECONDS_IN_A_JOB = 15
# A password or a name may have spaces, so a URL lasts until something begins like another, even
# mistyped. Apprise would take that for the end of the one before.
_BETWEEN_URLS = re.compile(r"[\s,;]+(?=\w+://)|[,;]*\s+(?=[\w+.-]*(?::\S|;?/))")


def notify(run: str, state: str, message: str, sender: Run | None = None) -> None:
    """A failure goes into the events of `sender`, or else into the log of the study `run`."""
    if not _is_wanted():
        return
    notice = {"run": run, "state": state, "message": message[:4000]}
    source = ("run", located(sender.path)) if sender else ("study", StudyFolder(run).log_path)
    with suppress(OSError, subprocess.TimeoutExpired):
        process = subprocess.Popen(
            python("marltui.notifications", *source),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin is not None
        with process.stdin as given:
            given.write(json.dumps(notice).encode())
        if "SLURM_JOB_ID" in os.environ and state in ("finished", "failed"):
            process.wait(SECONDS_IN_A_JOB)


def notify_of_end(run: Run) -> None:
    """A sweep's last run speaks for all, and a study's controller for its runs."""
    if not (status := run.status()).sweep:
        if status.state is not State.STOPPED:  # which was asked for
            notify(run.id, status.state, words_for_end(status), run)
    elif not status.study and _is_wanted():
        statuses = [each.status() for each in runs_of(status.sweep)]
        states = {each.state for each in statuses}
        is_over = all(each.ended for each in states) and states - {State.STOPPED}
        if is_over and _is_first_to_tell(statuses):
            state = "failed" if any(each.state.ended_badly for each in statuses) else "finished"
            notify(status.sweep, state, f"The sweep {status.sweep} has {tally(statuses)}.", run)


def words_for_end(status: Status) -> str:
    if status.error:
        return f"{status.id} {status.state}. {status.error}"
    score = f", with {status.score_text}" if status.score_text else ""
    return f"{status.id} {status.state} after iteration {status.iteration}{score}."


def misconfiguration() -> list[str]:
    """Faults in the variables, for a launch to say while somebody is there to read it."""
    faults = []
    if os.environ.get(PROGRAM) and not shutil.which((_program() or [""])[0]):
        faults.append(f"{PROGRAM} names no program that can be run, so it will get no notices.")
    if os.environ.get(URLS) and find_spec("apprise") is None:
        faults.append(
            f"{URLS} needs the notify extra. In marltui's folder: pip install '.[notify]'"
        )
    elif urls := os.environ.get(URLS):
        unknown = (name for name, service in _services(urls).items() if not service)
        faults += [f"Apprise doesn't understand {x}, so it will get no notices." for x in unknown]
    return faults


def _is_wanted() -> bool:
    return bool(os.environ.get(PROGRAM) or os.environ.get(URLS))


@cache  # a sweep asks for each of its runs
def _services(urls: str) -> dict[str, Any]:
    """Each URL's `Apprise`, or None for a wrong URL, by words that give no secret away."""
    import apprise

    services: dict[str, Any] = {}
    for number, url in enumerate(filter(None, _BETWEEN_URLS.split(urls.strip())), 1):
        scheme = re.match(r"\w{1,20}://", url)
        name = f"URL {number} of {URLS}" + (f" ({scheme[0]})" if scheme else "")
        services[name] = None
        with suppress(Exception):  # its words may quote the URL
            if (service := apprise.Apprise()).add(url):
                services[name] = service
    return services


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
    """The words of `MARLTUI_NOTIFY`, which is a path or a command line."""
    given = os.path.expanduser(os.environ.get(PROGRAM, ""))  # noqa: PTH111 (it may be no path)
    with suppress(ValueError, OSError):
        return [given] if Path(given).is_file() else shlex.split(given)
    return []


def _run_program(text: str) -> str | None:
    """Returns what went wrong."""
    try:
        status = subprocess.run(_program() or [""], input=f"{text}\n", text=True).returncode
    except OSError:
        return "it couldn't be started"
    if status < 0:
        return f"it was killed by signal {-status}"
    return f"it exited with status {status}" if status else None


def _send(service: Any, text: str) -> str | None:
    """Returns what went wrong."""
    if service is None:
        return "Apprise doesn't understand it"
    notice = json.loads(text)
    title = f"marltui: {notice['run']} {notice['state']}"
    kind = "success" if notice["state"] == "finished" else "failure"
    with suppress(Exception):
        if service.notify(notice["message"], title, kind, body_format="text"):
            return None
    return "the service refused it, or couldn't be reached"


def _deliver(text: str, tell: Callable[[str], None], seconds: float = MOST_SECONDS) -> None:
    """Send to all notifiers side by side, so that one that hangs holds up no other."""

    def report(name: str, fault: str | None) -> None:
        if fault is not None:
            with suppress(OSError, MarltuiError):  # the run may have been removed
                tell(f"A notice wasn't delivered to {name}: {fault}.")

    def start(name: str, send: Callable[[str], str | None]) -> None:
        threads[name] = Thread(target=lambda: report(name, send(text)), daemon=True)
        threads[name].start()

    threads: dict[str, Thread] = {}
    deadline = time.monotonic() + seconds
    if os.environ.get(PROGRAM):
        start(PROGRAM, _run_program)
    try:
        if urls := os.environ.get(URLS):
            for name, service in _services(urls).items():
                start(name, partial(_send, service))
    except ImportError:
        report(URLS, "the notify extra isn't installed")
    for thread in threads.values():
        thread.join(max(deadline - time.monotonic(), 0))
    if hung := [name for name, thread in threads.items() if thread.is_alive()]:
        for name in hung:
            report(name, f"it took more than {seconds:g} s")
        os.killpg(0, signal.SIGKILL)  # with whatever the program has started


def _write_in(log: Path, words: str) -> None:
    with log.open("a") as file:
        print(time.strftime("%F %T"), words, file=file)


def _main(source: str, path: str) -> None:
    tell: Callable[[str], None] = partial(_write_in, Path(path))
    if source == "run":
        # The run may be renamed while a notifier takes its time.
        tell = partial(Run(Path(path), anchor=True).say, "notice")
    _deliver(sys.stdin.read(), tell)


if __name__ == "__main__":
    _main(*sys.argv[1:])
