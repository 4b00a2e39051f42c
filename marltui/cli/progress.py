"""`marltui wait`, and progress as plain lines for `--wait`."""

import time
from collections.abc import Sequence
from typing import Annotated

import typer

from marltui import formatting
from marltui.cli import output
from marltui.cli.arguments import JsonOption, RunsArgument
from marltui.cli.diagnosis import describe
from marltui.cli.output import print_json, say
from marltui.client.studies import watch
from marltui.errors import MarltuiError, TimedOutError
from marltui.runs.control.status import Status, tally
from marltui.runs.home import find_runs, find_sweep
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.runs.studies import StudyFolder

POLL_SECONDS = 0.5


def wait(
    references: RunsArgument,
    iteration: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Wait only for this iteration.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Give up, with exit code 3.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Block until the runs end, or reach an iteration.

    Examples:
      marltui wait last --iteration 20 --timeout 600
      marltui wait study
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    folders = [StudyFolder(name) for name in filter(None, map(find_sweep, references))]
    studies = [folder for folder in folders if iteration is None and folder.read()]
    for folder in studies:  # a study's later runs aren't there yet
        for study in watch(folder):
            if deadline is not None and time.monotonic() >= deadline and not study.ended:
                raise TimedOutError(f"After {timeout:g} s, {study.name} is still {study.state}.")
        if study.error:
            raise MarltuiError(f"{study.name} failed. {study.error}")
    runs = find_runs(references)
    for run in runs:
        run.manifest()  # refuses a newer format

    def reached(status: Status) -> bool:
        return iteration is not None and status.has_reached(iteration)

    statuses = []
    for run in runs:
        for status in run.watch():
            if reached(status) or (deadline is not None and time.monotonic() >= deadline):
                break
        statuses.append(status)

    if as_json:
        print_json([run.report(each) for run, each in zip(runs, statuses, strict=True)])
    short = [status for status in statuses if not reached(status)]
    for status in short:
        if not status.state.ended:
            raise TimedOutError(
                f"After {timeout:g} s, {status.id} is still {status.state}, at iteration "
                f"{status.iteration}."
            )
    _fail_if_ended_badly(*(x for x in short if x.sweep not in [each.name for each in studies]))
    if short and iteration is not None:
        status = short[0]
        raise MarltuiError(
            f"{status.id} {status.state} at iteration {status.iteration}, short of {iteration}."
        )


def _fail_if_ended_badly(*statuses: Status) -> None:
    if broken := [each for each in statuses if each.state.ended_badly]:
        status, others = broken[0], formatting.counted(len(broken) - 1, "other run")
        more = f" {others} ended badly too." if len(broken) > 1 else ""
        cause = formatting.single_line(str(status.error))
        raise MarltuiError(
            f"{status.id} {'is lost' if status.state is State.LOST else 'failed'}. {cause}\n"
            f"See `marltui logs {status.id}`, and go on with `marltui resume {status.id}`.{more}"
        )


def follow_run(run: Run, as_json: bool) -> None:
    from marltui.runs.history.metrics import MetricReader

    show = say if as_json else output.show
    show(run.id)
    score = run.config()["experiment"].get("score")
    wanted = ("return/", "frames", "fps", "sum_info/", "cost_limit/")
    reader = MetricReader(run.metrics_path, lambda key: key.startswith(wanted) or key == score)
    shown = first = run.events.read()[0].iteration  # a fork's inherited history isn't progress
    events = run.events.tail(from_now=True)
    reason, gone_back = None, _has_gone_back(run)
    for status in run.watch():
        if status.in_queue and status.activity not in (None, reason):
            say(f"queued: {(reason := status.activity)}")
        if not gone_back and (gone_back := _has_gone_back(run)):
            shown = first
        for row in reader.rows(first=shown + 1):
            shown = int(row["iteration"])
            parts = [
                f"iteration {shown}/{status.total_iterations or '?'}",
                f"{formatting.number(row['frames'])} frames",
                formatting.speed(row["fps"]),
            ]
            returns = [key for key in row if key.startswith("return/") and key.count("/") == 1]
            limits = (key for key in row if key.startswith("cost_limit/"))
            costs = (key.replace("cost_limit/", "sum_info/", 1) for key in limits)
            keys = dict.fromkeys([*returns, score, *costs])
            parts += [f"{key} {formatting.number(row[key])}" for key in keys if key in row]
            show("  ".join(parts))
        for event in events.read():
            if event.kind in ("notice", "finding", "cleared"):
                say(f"{event.kind}: {event.message}")
    for line in describe(status.findings):
        show(line)
    if as_json:
        print_json(run.report(status))
    _fail_if_ended_badly(status)
    show(f"{run.id} {status.state} after iteration {status.iteration}")


def _has_gone_back(run: Run) -> bool:
    """True once the audit has replaced the run's history with one from VMAS."""
    audit = run.progress().audit
    return audit is not None and audit.difference is not None and not audit.going_back


def follow_sweep(name: str, runs: Sequence[Run], as_json: bool) -> None:
    """Print a line for each run that starts or ends."""
    show = say if as_json else output.show
    latest = {run.id: run.status() for run in runs}
    shown = dict.fromkeys(latest, State.QUEUED)
    for run in runs:
        show(run.id)
    while True:
        began = time.process_time()
        latest |= {run.id: run.status() for run in runs if not shown[run.id].ended}
        for each in latest.values():
            if each.state not in (shown[each.id], State.STARTING):
                shown[each.id] = each.state
                about = (each.id, *each.swept, each.state, each.score_text, each.error)
                show("  ".join(filter(None, about)))
        if all(state.ended for state in shown.values()):
            break
        time.sleep(POLL_SECONDS + 20 * (time.process_time() - began))  # a large one is slow to read
    show(f"{name}: {tally(latest.values())}")
    if as_json:
        print_json([run.report(latest[run.id]) for run in runs])
    _fail_if_ended_badly(*latest.values())
