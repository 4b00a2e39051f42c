"""Progress as plain lines, for `--wait`."""

import time
from collections.abc import Callable, Sequence

from marltui import formatting
from marltui.cli.diagnosis import describe
from marltui.cli.output import print_json, say
from marltui.cli.waiting import fail_if_ended_badly
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.status import tally

POLL_SECONDS = 0.5


def follow_run(run: Run, as_json: bool) -> None:
    from marltui.runs.metrics import MetricReader

    show = _shower(as_json)
    show(run.id)
    reader = MetricReader(
        run.metrics_path, lambda key: key.startswith(("return/", "frames", "fps"))
    )
    shown = run.events.read()[0].iteration  # a fork's inherited history isn't progress
    events = run.events.tail(from_now=True)
    reason = None
    for status in run.watch():
        if status.in_queue and status.activity not in (None, reason):
            say(formatting.printable(f"queued: {(reason := status.activity)}"))
        for row in reader.rows(first=shown + 1):
            shown = int(row["iteration"])
            parts = [
                f"iteration {shown}/{status.total_iterations}",
                f"{formatting.number(row['frames'])} frames",
                formatting.speed(row["fps"]),
            ]
            parts += [
                f"return/{group} {formatting.number(row[f'return/{group}'])}"
                for group in status.groups
                if f"return/{group}" in row
            ]
            show("  ".join(parts))
        for event in events.read():
            if event.kind in ("notice", "finding", "cleared"):
                say(formatting.printable(f"{event.kind}: {event.message}"))
    if status.findings:
        show(describe(status.findings))
    if as_json:
        print_json(run.report(status))
    fail_if_ended_badly(status)
    show(f"{run.id} {status.state} after iteration {status.iteration}")


def follow_sweep(name: str, runs: Sequence[Run], as_json: bool) -> None:
    """A line for each run that starts or ends."""
    show = _shower(as_json)
    latest = {run.id: run.status() for run in runs}
    shown = dict.fromkeys(latest, State.QUEUED)
    show("\n".join(latest))
    while True:
        began = time.process_time()
        latest |= {run.id: run.status() for run in runs if not shown[run.id].ended}
        for each in latest.values():
            if each.state not in (shown[each.id], State.STARTING):
                shown[each.id] = each.state
                about = (each.id, *each.swept, each.state, each.returns_text, each.error)
                show(formatting.printable("  ".join(filter(None, about))))
        if all(state.ended for state in shown.values()):
            break
        time.sleep(POLL_SECONDS + 20 * (time.process_time() - began))  # a large one is slow to read
    show(f"{name}: {tally(latest.values())}")
    if as_json:
        print_json([run.report(latest[run.id]) for run in runs])
    fail_if_ended_badly(*latest.values())


def _shower(as_json: bool) -> Callable[[str], None]:
    return say if as_json else lambda line: print(line, flush=True)
