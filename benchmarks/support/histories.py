"""The stored histories of real runs, labelled as failures or successes by their final return."""

import json
import lzma
from pathlib import Path
from typing import NamedTuple

from benchmarks.support import stored
from benchmarks.support.runner import mean_return
from benchmarks.support.tasks import TASKS
from marltui.health.doctor import diagnose
from marltui.health.history import History
from marltui.runs.run import Run

FOLDER = stored.RESULTS / "histories"
# No rule that can warn of learning reads these.
LEFT_OUT = ("time", "fps", "memory", "loss", "agreement", "sharing", "snd", "q_value")
# Shares of the gap from a random policy.
FAILED_BELOW, SUCCEEDED_FROM = 0.25, 0.7


class Kept(NamedTuple):
    name: str
    task: str
    config: dict
    groups: dict
    rows: list

    @property
    def final_return(self):
        return mean_return(self.rows[-len(self.rows) // 10 :])

    def has_warning(self, n_iterations):
        """Whether the doctor would have warned within that many iterations."""
        history = History({})
        for iteration, row in enumerate(self.rows[:n_iterations], 1):
            history.add(iteration, row)
            findings = diagnose(Run(Path(self.name)), self.config, history, self.groups)
            if any(finding.severity != "info" for finding in findings):
                return True
        return False


def keep(task, run, half="calibration"):
    """Stores a history by column and to three digits, which makes it small. Returns the file."""
    rows = run.metrics()
    keys = sorted({key for row in rows for key in row if key.split("/")[0] not in LEFT_OUT})
    columns = {key: [_short(row.get(key)) for row in rows] for key in keys}
    groups = {name: group["agents"] for name, group in run.status()["groups"].items()}
    text = json.dumps([task, run.config(), groups, columns], separators=(",", ":"))
    (FOLDER / half).mkdir(exist_ok=True)
    (path := FOLDER / half / f"{run.id}.xz").write_bytes(lzma.compress(text.encode()))
    return path


def _short(value):
    return value if value is None or float(value).is_integer() else float(f"{value:.3g}")


def read(path):
    task, config, groups, columns = json.loads(lzma.decompress(path.read_bytes()))
    rows = [
        {key: value for key, value in zip(columns, values, strict=True) if value is not None}
        for values in zip(*columns.values(), strict=True)
    ]
    return Kept(path.stem, task, config, groups, rows)


def random_returns():
    """A random policy's return on each task, with continuous actions where it has them."""
    found = [(*key.split("."), x) for key, x in stored.read("yardsticks").items()]
    return {task: x for kind in ("discrete", "continuous") for task, own, x in found if own == kind}


def labelled(half):
    """A half's runs that failed, and its runs that succeeded. The ones between have no label.

    The calibration's runs are mostly too short for a yardstick, so a task's best stands in.
    """
    runs, failed, succeeded = [read(path) for path in sorted(FOLDER.glob(f"{half}/*"))], [], []
    for task in sorted({run.task for run in runs}):
        own = [run for run in runs if run.task == task]
        floor, best = random_returns()[task], max(run.final_return for run in own)
        if half == "held-out":
            best = stored.read("yardsticks").get(f"{task}.scripted", TASKS[task].yardstick)
        shares = [(x, (x.final_return - floor) / (best - floor)) for x in own]
        failed += [run for run, share in shares if share < FAILED_BELOW]
        succeeded += [run for run, share in shares if share >= SUCCEEDED_FROM]
    return failed, succeeded
