import json
import subprocess
import sys
from pathlib import Path

import pytest

from marltui.runs.history.metrics import MetricReader
from marltui.runs.run import Run
from tests.learner.support import iterate, make_trainer
from tests.support import learning_only

SETTINGS = ["algorithm=isac", "experiment.checkpoint_interval=48", "experiment.loggers=[csv]"]


def fill_and_free(disk, copy):
    """Runs in a mount namespace of its own, where the disk is."""
    import shutil
    from contextlib import suppress

    import marltui
    from tests.support import TINY, wait_for

    run, filler, seen = marltui.launch(*TINY, *SETTINGS, name="cramped"), disk / "filler", []
    for room in (0, 100_000):  # for nothing at all, then for all but a checkpoint
        run.wait(iteration=run.status()["iteration"] + 1)
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(4096)):
                if shutil.disk_usage(disk).free <= room:
                    break
        held = wait_for(lambda: (status := run.status())["state"] == "paused" and status)
        seen.append(held["error"])
        with pytest.raises(marltui.MarltuiError, match="takes only `kill`"):
            run.checkpoint()
        filler.unlink()
        run.wait(iteration=held["iteration"] + 4)
    run.stop()
    shutil.copytree(run.path, copy)
    print(json.dumps(seen))


@pytest.mark.fresh_processes
def test_a_full_disk_pauses_the_run_and_loses_nothing(tmp_path, home):
    home.mkdir()
    in_namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=12m small {home}"
    if sys.platform != "linux" or subprocess.run([*in_namespace, mount]).returncode:
        pytest.skip("a small file system can't be mounted here")
    script = [sys.executable, "-m", "tests.supervisor.test_full_disk", home, tmp_path / "copy"]
    done = subprocess.run(
        [*in_namespace, f'{mount} && exec "$@"', "sh", *script],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert ["is full" in message for message in json.loads(done.stdout)] == [True, True]

    run = Run(tmp_path / "copy")
    rows = list(MetricReader(run.metrics_path).rows())
    assert [row.pop("iteration") for row in rows] == list(range(1, len(rows) + 1))
    assert list(map(learning_only, rows)) == iterate(make_trainer(*SETTINGS), len(rows))
    assert len((run.path / "scalars" / "frames.csv").read_text().splitlines()) == len(rows)
    assert run.checkpoints.newest_whole() == (run.checkpoints.newest(), [])
    assert sum("The disk was full" in event.message for event in run.events.read()) >= 2


if __name__ == "__main__":
    fill_and_free(*map(Path, sys.argv[1:]))
