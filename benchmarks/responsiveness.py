"""How soon the default run's charts move in a real terminal, and how soon a pause is answered."""

import random
import re
import shlex
import subprocess
import sys
import time
from statistics import median

from common import describe_machine, marltui, scratch_home

from marltui.client.commands import submit
from marltui.config.commands import Pause, Resume
from marltui.runs.home import find_run

LAUNCHES = 5
PAUSES_PER_LAUNCH = 10


def seconds_to_points(tmux):
    """From the command to the first and the second point on the charts."""
    began, seen = time.monotonic(), {}
    launch = shlex.join([sys.executable, "-m", "marltui", "launch"])
    subprocess.run([*tmux, "new-session", "-d", "-x", "80", "-y", "24", launch], check=True)
    while max(seen, default=0) < 2:
        time.sleep(0.2)
        screen = subprocess.check_output([*tmux, "capture-pane", "-p"], text=True)
        if match := re.search(r"iterations 1–(\d+)", screen):
            seen.setdefault(int(match[1]), time.monotonic() - began)
    return min(seen.values()), max(seen.values())


def seconds_to_pause(run):
    time.sleep(random.uniform(0.2, 1.2))  # so that pauses fall on all parts of an iteration
    began = time.time()
    answered = submit(run, Pause()).wait().time
    submit(run, Resume()).wait()
    return answered - began


def main():
    points, pauses = [], []
    with scratch_home() as home:
        for number in range(LAUNCHES):
            tmux = ["tmux", "-u", "-S", str(home / f"tmux-{number}")]
            try:
                points.append(seconds_to_points(tmux))
                pauses += [seconds_to_pause(find_run("last")) for _ in range(PAUSES_PER_LAUNCH)]
            finally:
                subprocess.run([*tmux, "kill-server"], check=False)
                marltui("kill", "last")

    print(describe_machine())
    first, second = zip(*points, strict=True)
    for name, times in (("first point", first), ("second point", second), ("pause", pauses)):
        print(f"{name}: median {median(times):.2f} s, slowest {max(times):.2f} s of {len(times)}")


if __name__ == "__main__":
    main()
