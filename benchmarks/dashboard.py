"""The dashboard's speed, memory and traffic, in a pseudo-terminal."""

import os
import re
import shutil
import sys
import threading
from contextlib import contextmanager
from statistics import median, quantiles

from benchmarks.support.noisy_runs import LAST_VALUE, write_run
from benchmarks.support.runner import MARLTUI, home, judged, launched, part, sized
from benchmarks.support.terminal import Terminal

SMALL, USUAL, LARGE = (80, 24), (160, 48), (250, 70)
# Every tab, and each way of looking at the charts.
KEYS = "\t\tzymx++\x1b[D -z ]]yxx 2jjk 6jjjjjjjjjjjjjjjjjjzz 7 8 9 3 4 5jj 1?q".replace(" ", "")


def figure(what, value, unit, target=None):
    measured = judged(f"{value:.3g} {unit}", target is None or value <= target)
    return {"What": what, "Measured": measured, "Target": f"{target:.3g} {unit}" if target else ""}


def attach(run):
    return [*MARLTUI, "attach", run]


def has_curves(text):
    return len(re.findall("[\u2801-\u28ff]", text)) > 20


def has_everything(text):
    return has_curves(text) and text.count(f" {LAST_VALUE} ") >= 4


def opening(command, shows):
    """The seconds until the screen shows it, and the peak MB, as medians of five."""
    results = []
    for _ in range(sized(5, 1)):
        with Terminal(command, USUAL) as terminal:
            seconds = terminal.wait_for(shows) - terminal.began
            results.append((seconds, terminal.peak_memory() / 1e6))
    return [median(column) for column in zip(*results, strict=True)]


@contextmanager
def settled(command, size, shows, seconds):
    with Terminal(command, size) as terminal:
        terminal.wait_for(shows)
        terminal.listen(sized(seconds, 0))
        yield terminal


def cost(terminal):
    """The percentage of a core, and the kB a second."""
    share, traffic = terminal.cost(sized(30, 1))
    return 100 * share, traffic / 1000


def key_figures(where, terminal, pressed):
    times = [1000 * x for x in map(terminal.press, sized(pressed, pressed[:5])) if x]
    yield figure(f"a key, {where}, median of {len(times)}", median(times), "ms", 50)
    yield figure(f"a key, {where}, 90th percentile", quantiles(times, n=10)[-1], "ms", 50)
    yield figure(f"a key, {where}, slowest", max(times), "ms")


def live_figures(what, run, size):
    with settled(attach(run), size, has_curves, 5) as terminal:
        share, traffic = cost(terminal)
    yield figure(f"{what}, {size[0]}×{size[1]}", share, "% of a core", 5)
    yield figure("its traffic", traffic, "kB/s", 5)


@part()
def first_screen():
    """The time to the list of runs and to a first chart, beside that of the imports alone."""
    imports = "import gc; gc.disable(); import textual.app; from pydantic import BaseModel"
    floor = [sys.executable, "-c", f"{imports}; input('ready')"]
    yield figure("Textual and Pydantic", opening(floor, lambda text: "ready" in text)[0], "s")
    write_run("short", 100)
    yield figure("first screen", opening(MARLTUI, lambda text: "finished" in text)[0], "s", 0.7)
    yield figure("first chart", opening(attach("short"), has_curves)[0], "s")


@part()
def long_history():
    """Opening 50,000 and 500,000 iterations, and paging through all metrics."""
    write_run("long", 50_000)
    write_run("longer", sized(500_000, 100))
    seconds, memory = opening(attach("long"), has_everything)
    yield figure("50,000 iterations", seconds, "s", 1.5)
    yield figure("their memory", memory, "MB", 150)
    longer, memory = opening(attach("longer"), has_everything)
    yield figure("500,000 iterations", longer, "s", 10 * seconds)
    yield figure("their memory", memory, "MB")
    with settled(attach("long"), LARGE, has_everything, 0) as terminal:
        paging = sum(terminal.press(key) for key in ("6", "\t" * 16, "G"))
        yield figure("paging through all 40 metrics of 50,000", paging, "s")
        yield figure("its memory", terminal.peak_memory() / 1e6, "MB", 150)


@part()
def many_runs():
    """The list of 500 runs: opening it, leaving it idle, and its keys."""
    write_run("run-0", 100)
    for number in range(1, 500):
        shutil.copytree(home() / "run-0", home() / f"run-{number}", copy_function=os.link)

    def has_all(text):
        return "of 500 runs" in text

    yield figure("500 runs", opening(MARLTUI, has_all)[0], "s", 1)
    with settled(MARLTUI, USUAL, has_all, 3) as terminal:
        yield figure("500 runs, idle", cost(terminal)[0], "% of a core", 1)
        yield from key_figures("500 runs", terminal, "jjjjkG>>>><<r/run-4\rgjj")


@part()
def keys():
    """The time from a key to its answer, on 50,000 iterations."""
    write_run("long", 50_000)
    for size in sized((SMALL, USUAL, LARGE), [USUAL]):
        with settled(attach("long"), size, has_everything, 2) as terminal:
            yield from key_figures(f"{size[0]}×{size[1]}", terminal, re.findall(r"\x1b\[.|.", KEYS))


@part()
def idle():
    """Showing a run that has ended."""
    write_run("short", 1000)
    with settled(attach("short"), USUAL, has_curves, 5) as terminal:
        yield figure("idle", cost(terminal)[0], "% of a core", 1)


@contextmanager
def each_second(call):
    done = threading.Event()

    def repeat():
        while not done.wait(1):
            call()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@part()
def live():
    """Following a history that gains an iteration each second."""
    for iterations, size in ((1000, USUAL), (50_000, LARGE)):
        with each_second(write_run(name := f"live-{iterations}", iterations)):
            yield from live_figures(f"an iteration a second after {iterations:,}", name, size)


@part()
def training():
    """Following the default run."""
    with launched("experiment.threads=1") as run:
        for size in sized((LARGE, SMALL), [SMALL]):
            yield from live_figures("the default run", run.id, size)
