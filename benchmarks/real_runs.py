"""The doctor on the kept histories of real runs, which their final return alone has labelled."""

import argparse
import json
import lzma
import zlib
from pathlib import Path
from typing import NamedTuple

import defaults
import stored

import marltui
from marltui.health.doctor import diagnose
from marltui.health.history import History
from marltui.runs.run import Run

FOLDER = stored.RESULTS / "histories"
# No rule that can warn of learning reads these.
LEFT_OUT = ("time", "fps", "memory", "loss", "agreement", "sharing", "snd", "q_value")
# Shares of the gap from a random policy to the task's best kept run. They were fixed beforehand.
FAILED_BELOW, SUCCEEDED_FROM = 0.25, defaults.SHARE_OF_THE_GAP
LEAST_NAMED, MOST_FALSE_ALARMS = 0.9, 0.05


class Kept(NamedTuple):
    name: str
    task: str
    config: dict
    groups: dict
    rows: list

    @property
    def final_return(self):
        return stored.mean_return(self.rows[-len(self.rows) // 10 :])

    @property
    def half(self):
        return ("calibration", "held-out")[zlib.crc32(self.name.encode()) % 2]


def keep(task, run):
    """By column, and to three digits, which is what makes it small."""
    rows = run.metrics()
    keys = sorted({key for row in rows for key in row if key.split("/")[0] not in LEFT_OUT})
    columns = {key: [_short(row.get(key)) for row in rows] for key in keys}
    groups = {name: group["agents"] for name, group in run.status()["groups"].items()}
    text = json.dumps([task, run.config(), groups, columns], separators=(",", ":"))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{run.id}.xz").write_bytes(lzma.compress(text.encode()))


def _short(value):
    return value if value is None or float(value).is_integer() else float(f"{value:.3g}")


def read(path):
    task, config, groups, columns = json.loads(lzma.decompress(path.read_bytes()))
    rows = [
        {key: value for key, value in zip(columns, values, strict=True) if value is not None}
        for values in zip(*columns.values(), strict=True)
    ]
    return Kept(path.stem, task, config, groups, rows)


def labelled():
    """The runs that failed, and those that succeeded. The ones between have no label."""
    runs, failed, succeeded = [read(path) for path in sorted(FOLDER.iterdir())], [], []
    for run in runs:
        floor = defaults.final_return(run.task, "random")
        best = max(other.final_return for other in runs if other.task == run.task)
        share = (run.final_return - floor) / (best - floor)
        failed += [run] * (share < FAILED_BELOW)
        succeeded += [run] * (share >= SUCCEEDED_FROM)
    return failed, succeeded


def alarms(run, n_iterations):
    """The rules that would have warned while it trained, each with the iteration when it did."""
    history, first = History({}), {}
    for iteration, row in enumerate(run.rows[:n_iterations], 1):
        history.add(iteration, row)
        for finding in diagnose(Run(Path(run.name)), run.config, history, run.groups):
            if finding.severity != "info":
                first.setdefault(finding.rule, iteration)
    return first


def judge(half):
    failed, succeeded = ([run for run in runs if run.half == half] for runs in labelled())
    silent = [run.name for run in failed if not alarms(run, len(run.rows) // 2)]
    false = {run.name: found for run in succeeded if (found := alarms(run, len(run.rows)))}
    print(f"Of {len(failed)} failures, {len(silent)} had no warning by mid-run: {silent}")
    print(f"Of {len(succeeded)} successes, {len(false)} had a warning: {false}")
    named = 1 - len(silent) / len(failed)
    if named < LEAST_NAMED or len(false) > MOST_FALSE_ALARMS * len(succeeded):
        raise SystemExit("That misses a target.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("calibration", help="the half to set thresholds on")
    parts.add_parser("held-out", help="the other half")
    keeping = parts.add_parser("keep", help="add finished runs of a task")
    keeping.add_argument("task", choices=defaults.TASKS | defaults.OTHER_TASKS)
    keeping.add_argument("runs", nargs="+")
    if (arguments := parser.parse_args()).part == "keep":
        for name in arguments.runs:
            keep(arguments.task, marltui.Run(name))
    else:
        judge(arguments.part)


if __name__ == "__main__":
    main()
