"""What Slurm says of a run's job.

One `squeue` lists all of a user's jobs, and its answer is left beside the runs for every viewer.
"""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock
from urllib.parse import quote_plus

from marltui.errors import MarltuiError
from marltui.runs.control.lifecycle import Lifecycle
from marltui.runs.control.status import Waiting
from marltui.runs.storage.files import Record, read_record, write_record

LISTING_SECONDS = 20
# Just after a submission or a requeue, a listing may not show it yet, and is renewed sooner.
SETTLING_SECONDS = 5
PATIENCE_SECONDS = 20

_OVER = (
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
)  # fmt: skip


class Listing(Record):
    time: float = 0.0
    jobs: dict[str, tuple[str, str]] = {}
    """Each job's state and reason."""
    error: str | None = None


_listings: dict[Path, Listing] = {}
_asking = Lock()


def slurm(*command: str, cluster: str | None = None) -> str:
    """What one of Slurm's commands prints."""
    command = (command[0], *[f"--clusters={cluster}"] * bool(cluster), *command[1:])
    # Defaults that a user has set for these commands would hide jobs, or ask for a confirmation.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=env,
            timeout=PATIENCE_SECONDS,
        )
    except FileNotFoundError:
        raise MarltuiError(f"There is no {command[0]} on this machine.") from None
    except subprocess.TimeoutExpired:
        raise MarltuiError(f"{command[0]} gave no answer in {PATIENCE_SECONDS} s.") from None
    if done.returncode:
        raise MarltuiError(" ".join(done.stderr.split()) or f"{command[0]} failed.")
    return done.stdout


def job_waiting(folder: Path, lifecycle: Lifecycle) -> Waiting:
    """Ask about a job that has no supervisor to speak for it. `folder` is its own, in the home."""
    settled, job = lifecycle.heartbeat + SETTLING_SECONDS, f"Slurm job {lifecycle.job}"
    listing = _listing(folder, settled, lifecycle.cluster)
    if listing.error:
        return Waiting(bool(lifecycle.queued), f"{job} can't be looked up. {listing.error}")
    state, reason = listing.jobs.get(lifecycle.job or "", (None, "None"))
    if state is None or state in _OVER:
        if listing.time < settled:
            return Waiting(True, None)
        return Waiting(False, f"{job} ended as {state}." if state else f"{job} is gone.")
    about_to_start = state == "RUNNING" or (state, reason) == ("PENDING", "None")
    if about_to_start or listing.time < lifecycle.heartbeat:
        return Waiting(True, None)
    return Waiting(True, f"{job} is {state.lower()}" + f": {reason}" * (reason != "None"))


def _listing(folder: Path, settled: float, cluster: str | None) -> Listing:
    def is_fresh(listing: Listing) -> bool:
        lasts = SETTLING_SECONDS if listing.time < settled else LISTING_SECONDS
        return abs(time.time() - listing.time) < lasts

    user = folder.stat().st_uid
    where = f"@{quote_plus(cluster)}" if cluster else ""
    shared = folder.with_name(f".squeue-{user}{where}.json")
    with _asking:
        listing = _listings.get(shared, Listing())
        if not is_fresh(listing):
            with suppress(MarltuiError, OSError):
                listing = read_record(shared, Listing) or listing
        if not is_fresh(listing):
            listing = _ask(user, cluster)
            if shutil.which("squeue"):  # a machine without Slurm has nothing to tell the others
                with suppress(OSError):
                    write_record(shared, listing)
        _listings[shared] = listing
        return listing


def _ask(user: int, cluster: str | None) -> Listing:
    began = time.time()
    everything = ("--all", "--array", "--states=all", f"--user={user}")
    try:
        said = slurm("squeue", *everything, "--noheader", "--format=%i|%T|%r", cluster=cluster)
    except MarltuiError as error:
        return Listing(time=time.time(), error=str(error))
    rows = [line.split("|", 2) for line in said.splitlines() if line.count("|") >= 2]
    return Listing(time=began, jobs={job: (state, reason) for job, state, reason in rows})
