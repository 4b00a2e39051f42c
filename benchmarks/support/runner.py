"""What all benchmarks share: declaring parts, launching runs, timing, and marking a missed target.

This file needs only the standard library, so that `agreement` can run in rliable's environment.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Collection
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import marltui

ROOT = Path(__file__).parents[2]
EXAMPLES, GAMES = ROOT / "examples", ROOT / "benchmarks" / "games"
MARLTUI = [sys.executable, "-m", "marltui"]
MIB = 2**20
ANY = ()
"""The cases of a part that takes any words, such as files or runs."""
NO_FINAL_EVALUATION = "experiment.final_episodes=0"
TINY_BATCHES = [
    "task.max_steps=4",
    *(f"experiment.{kind}_policy_collected_frames_per_batch=8" for kind in ("on", "off")),
    *(f"experiment.{kind}_policy_n_envs_per_worker=2" for kind in ("on", "off")),
    "experiment.on_policy_minibatch_size=4",
    "experiment.on_policy_n_minibatch_iters=1",
    "experiment.off_policy_train_batch_size=4",
    "experiment.off_policy_n_optimizer_steps=1",
    "experiment.distill_steps=10",
    "experiment.threads=1",
]

options = Namespace(quick=False, rounds=3, seed=0)
"""The command line's options."""


class Part(NamedTuple):
    measure: Callable
    cases: Collection[str] | None
    keeps_runs: bool

    @property
    def name(self):
        return self.measure.__name__.replace("_", "-")

    def takes(self, case):
        return self.cases == ANY or case in (self.cases or ())


def part(cases=None, keeps_runs=False):
    """Declares a generator of a table's rows. If there are `cases`, it is given the chosen ones.

    A part trains in a scratch home. One that takes hours `keeps_runs` in the user's own home, so
    that it can go on after a break.
    """
    return lambda measure: Part(measure, cases, keeps_runs)


class UnavailableError(Exception):
    """The part needs something that isn't here."""


class Missed(str):
    """A figure that misses its target."""


def judged(figure, met):
    """The figure for a table, in bold if it misses its target."""
    return figure if met or options.quick else Missed(f"**{figure}**")


def sized(full, quick):
    return quick if options.quick else full


def shrunk(iterations=None):
    """The overrides that `--quick` adds to a run."""
    length = [f"experiment.max_n_iters={iterations}", "anneal=[]"] if iterations else []
    return sized([], [*TINY_BATCHES, *length])


@contextmanager
def scratch_home():
    with (
        tempfile.TemporaryDirectory(prefix="marltui-") as folder,
        patch.dict(os.environ, MARLTUI_HOME=folder),
    ):
        yield


def home():
    return Path(os.environ["MARLTUI_HOME"])


def command(*arguments, **where):
    """Runs a marltui command, and returns its JSON. `where` is passed on to `subprocess.run`."""
    words = [*MARLTUI, *map(str, arguments), "--json"]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **where)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


@contextmanager
def launched(*arguments):
    """A live run, which is killed if it outlasts the block."""
    status = command("launch", "--detach", *arguments, NO_FINAL_EVALUATION, *shrunk())
    run = marltui.Run(status["id"])
    try:
        yield run
    finally:
        if run.status()["state"] not in ("finished", "stopped", "failed"):
            run.kill()


def trained(*arguments):
    """A run that has finished."""
    status = command("launch", "--wait", *arguments, NO_FINAL_EVALUATION, *shrunk(iterations=4))
    return marltui.Run(status["id"])


def mean_return(rows, key="team_return"):
    """The mean over the rows' episodes, of which iterations have different numbers."""
    ended = [row for row in rows if "episodes" in row]
    return sum(row[key] * row["episodes"] for row in ended) / sum(row["episodes"] for row in ended)


def seconds_each(call, count=1, clock=time.perf_counter):
    began = clock()
    for _ in range(count):
        call()
    return (clock() - began) / count


def in_turns(sides, rounds, warm_up=0):
    """Each round's results, by side. Sides take turns so that a machine's drift touches all."""
    return [[side() for side in sides] for _ in range(warm_up + sized(rounds, 1))][warm_up:]


class Meter:
    """Adds up the time spent inside the functions that it wraps."""

    seconds = 0.0

    def wrap(self, function):
        def call(*arguments, **keywords):
            began = time.perf_counter()
            result = function(*arguments, **keywords)
            self.seconds += time.perf_counter() - began
            return result

        return call
