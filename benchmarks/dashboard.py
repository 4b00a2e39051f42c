"""The dashboard's speed, memory and traffic in a pseudo-terminal, beside `wandb leet`.

`python benchmarks/dashboard.py [--wandb PATH] [PART...]`, where PATH is the `wandb` of an
environment of its own. It is only ever run offline. Exits with 1 if a target is missed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import dashboard_data as data
import psutil
from common import describe_machine, marltui, scratch_home
from dashboard_terminal import Terminal

SMALL, USUAL, LARGE = (80, 24), (160, 48), (250, 70)
REPEATS = 5
WATCHED_SECONDS = 30
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
# Every tab, and each way of looking at the charts.
KEYS = "\t\tzymx++\x1b[D -z ]]yxx 2jjk 6jjjjjjjjjjjjjjjjjjzz 7 8 9 3 4 5jj 1?q".replace(" ", "")
misses = []


def report(what, ours, unit, target=None, theirs=None):
    missed = target is not None and ours > target
    misses.extend([what] * missed)
    parts = [f"{ours:.3g} {unit}", target and f"target {target:.3g}", missed and "MISSED"]
    parts.append(theirs is not None and f"leet {theirs:.3g} {unit}")
    print(f"{what}: {', '.join(filter(None, parts))}", flush=True)


def ours(*arguments, size=USUAL):
    return Terminal([sys.executable, "-m", "marltui", *arguments], size)


class Leet:
    def __init__(self, wandb, home):
        self._wandb, self._home, self._written = wandb, home, {}
        self._environment = OFFLINE | {"WANDB_CONFIG_DIR": str(home / ".config")}

    @contextmanager
    def writing(self, name, iterations, *live):
        (folder := self._home / name).mkdir()
        command = [self._wandb.with_name("python"), data.__file__, folder, str(iterations), *live]
        with subprocess.Popen(command, env=os.environ | OFFLINE, stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            try:
                yield folder / "wandb"
            finally:
                if live:
                    for process in (*psutil.Process(writer.pid).children(recursive=True), writer):
                        process.kill()

    def written(self, iterations):
        if iterations not in self._written:
            with self.writing(str(iterations), iterations) as folder:
                self._written[iterations] = folder
        return self._written[iterations]

    def copies(self, count):
        [original] = self.written(100).glob("offline-run-*")
        for name in (f"copy{number:04}" for number in range(count)):
            copy = self._home / "many" / f"{original.name.rpartition('-')[0]}-{name}"
            copy.mkdir(parents=True)
            shutil.copy(next(original.glob("*.wandb")), copy / f"run-{name}.wandb")
        return self._home / "many"

    def open(self, folder, size=USUAL):
        return Terminal([self._wandb, "leet", folder], size, **self._environment)


def has_curves(text):
    return len(re.findall("[\u2801-\u28ff]", text)) > 20


def has_everything(text):
    return has_curves(text) and text.count(f" {data.LAST_VALUE} ") >= 4


def opening(start, shows, repeats=REPEATS):
    """The medians of the seconds until it shows, the CPU seconds soon after, and the peak MB."""
    results = []
    for _ in range(repeats):
        with start() as terminal:
            seconds = terminal.wait_for(shows) - terminal.began
            results.append((seconds, terminal.cpu_seconds(), terminal.peak_memory() / 1e6))
    return [median(column) for column in zip(*results, strict=True)]


def first_screen(leet):
    libraries = "import gc; gc.disable(); import textual.app; from pydantic import BaseModel"
    floor = [sys.executable, "-c", f"{libraries}; input('ready')"]
    report(
        "importing only Textual and Pydantic",
        opening(lambda: Terminal(floor, USUAL), lambda text: "ready" in text)[0],
        "s",
    )
    data.write_run("short", 100)
    folder = leet and leet.written(100)
    listed = leet and opening(lambda: leet.open(folder), lambda text: "offline-run" in text)[0]
    report("first screen", opening(ours, lambda text: "finished" in text)[0], "s", 0.7, listed)
    charted = leet and opening(lambda: leet.open(folder / "latest-run"), has_curves)[0]
    report(
        "first chart", opening(lambda: ours("attach", "short"), has_curves)[0], "s", None, charted
    )


def long_history(leet):
    data.write_run("long", 50_000)
    data.write_run("longer", 500_000)
    theirs = [None] * 3
    if leet:
        folder = leet.written(50_000) / "latest-run"
        theirs = opening(lambda: leet.open(folder), has_everything, repeats=1)
    seconds, _, memory = opening(lambda: ours("attach", "long"), has_everything)
    report("50,000 iterations", seconds, "s", 1.5, theirs[0])
    report("50,000 iterations, memory", memory, "MB", 150, theirs[2])
    longer, _, memory = opening(lambda: ours("attach", "longer"), has_everything)
    report("500,000 iterations", longer, "s", 10 * seconds)
    report("500,000 iterations, memory", memory, "MB")
    with ours("attach", "long", size=LARGE) as terminal:  # the overview shows only some of the 40
        terminal.wait_for(has_everything)
        paging = sum(terminal.press(key) for key in ("6", "\t" * 16, "G"))
        report("then paging through all 40 metrics", paging, "s")
        report(
            "then paging through all 40 metrics, memory", terminal.peak_memory() / 1e6, "MB", 150
        )


def many_runs(leet):
    data.write_run("run-0", 100)
    home = Path(os.environ["MARLTUI_HOME"])
    for number in range(1, 500):
        shutil.copytree(home / "run-0", home / f"run-{number}", copy_function=os.link)
    folder = leet and leet.copies(500)
    theirs = leet and opening(lambda: leet.open(folder), lambda text: "of 500]" in text)[0]
    report("500 runs", opening(ours, lambda text: "of 500 runs" in text)[0], "s", 1, theirs)
    with ours() as terminal:
        terminal.wait_for(lambda text: "of 500 runs" in text)
        terminal.listen(3)
        report("500 runs, idle", 100 * terminal.cost(WATCHED_SECONDS)[0], "% of a core", 1)
        _report_keys("500 runs", terminal, "jjjjkG>>>><<r/run-4\rgjj")


def keys(leet):
    data.write_run("long", 50_000)
    for size in (SMALL, USUAL, LARGE):
        with ours("attach", "long", size=size) as terminal:
            terminal.wait_for(has_everything)
            terminal.listen(2)
            _report_keys("{}×{}".format(*size), terminal, re.findall(r"\x1b\[.|.", KEYS))
    if leet:
        with leet.open(leet.written(50_000) / "latest-run") as terminal:
            terminal.wait_for(has_everything)
            terminal.listen(5)
            turns = [1000 * seconds for seconds in map(terminal.press, "nnNN" * 3) if seconds]
        print(f"leet, turning a page of charts at 160×48: median {median(turns):.3g} ms")


def _report_keys(where, terminal, pressed):
    answers = [1000 * seconds for seconds in map(terminal.press, pressed) if seconds]
    report(f"a key, {where}, median of {len(answers)}", median(answers), "ms", 50)
    report(f"a key, {where}, 90th percentile", quantiles(answers, n=10)[-1], "ms", 50)
    report(f"a key, {where}, slowest", max(answers), "ms")


def _cost(start):
    with start() as terminal:
        terminal.wait_for(has_curves)
        terminal.listen(5)
        share, traffic = terminal.cost(WATCHED_SECONDS)
    return 100 * share, traffic / 1000


def _report_live(what, start, theirs=(None, None)):
    share, traffic = _cost(start)
    report(what, share, "% of a core", 5, theirs[0])
    report(f"{what}, traffic", traffic, "kB/s", 5, theirs[1])


def idle(leet):
    data.write_run("short", 1000)
    folder = leet and leet.written(1000) / "latest-run"
    theirs = leet and _cost(lambda: leet.open(folder))[0]
    report("idle", _cost(lambda: ours("attach", "short"))[0], "% of a core", 1, theirs)


def live(leet):
    theirs = None, None
    if leet:
        with leet.writing("live", 1000, "live") as folder:
            theirs = _cost(lambda: leet.open(folder / "latest-run"))
    for iterations, size in ((1000, USUAL), (50_000, LARGE)):
        advance, done = data.write_run(name := f"live-{iterations}", iterations), threading.Event()

        def keep_advancing(advance=advance, done=done):
            while not done.wait(data.SECONDS_AN_ITERATION):
                advance()

        (writer := threading.Thread(target=keep_advancing, daemon=True)).start()
        what = "an iteration a second after {:,}, {}×{}".format(iterations, *size)
        _report_live(what, lambda name=name, size=size: ours("attach", name, size=size), theirs)
        theirs = None, None
        done.set()
        writer.join()


def training(leet):
    run = marltui("launch", "--detach", "experiment.threads=1")["id"]
    try:
        for size in (LARGE, SMALL):
            what = "the default run, {}×{}".format(*size)
            _report_live(what, lambda size=size: ours("attach", run, size=size))
    finally:
        marltui("kill", run)


PARTS = {p.__name__: p for p in (first_screen, long_history, many_runs, keys, idle, live, training)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wandb", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    arguments = parser.parse_args()
    print(f"{describe_machine()}, load {os.getloadavg()[0]:.1f}")
    with scratch_home() as folder:
        leet = arguments.wandb and Leet(arguments.wandb, folder)
        for name in arguments.parts or PARTS:
            with scratch_home():
                PARTS[name](leet)
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
