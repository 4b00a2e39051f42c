"""A sweep that stays queued, since the test stands in for its dispatcher."""

import os
from contextlib import contextmanager

from marltui.client.create import Draft, publish, write_files
from marltui.config.composing.compose import compose
from marltui.runs.control.lifecycle import Lifecycle, Queued
from marltui.runs.control.queue import Queue, QueueStatus
from marltui.runs.home import home, make_sweep_folders
from marltui.runs.state.records import Claim
from tests.support import TINY

SMALL = Claim(cores=1, host_memory=1)


@contextmanager
def queued_sweep(name, claims=(SMALL,) * 3):
    """Written by the real writers. Yields its queue and its runs."""
    _, runs = make_sweep_folders(name, len(claims))
    queue, config = Queue(home(), name), compose(TINY)
    lock = queue.open()
    queue.post(QueueStatus(dispatcher=name, reasons=[(x, "waits for a core") for x in claims]))
    for seed, (run, claim) in enumerate(zip(runs, claims, strict=True)):
        write_files(run, Draft(config))
        run.enter_queue(Lifecycle(Queued(name), claim=claim))
        publish(run, Draft(config), sweep=name, swept=[f"seed={seed}"])
    try:
        yield queue, runs
    finally:
        os.close(lock)


def states(runs):
    return [run.status().state for run in runs]
