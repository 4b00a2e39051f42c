"""The commands that only read a run."""

import csv
import sys
import textwrap
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import Annotated, Any, Literal

import typer
import yaml

from marltui import formatting
from marltui.cli.arguments import JsonOption, RunArgument, RunOrSweepArgument
from marltui.cli.dashboard import open_dashboard, open_sweep
from marltui.cli.output import (
    csv_cell,
    print_json,
    print_json_list,
    print_rows,
    print_table,
    say,
    show,
    widths_of,
)
from marltui.cli.studies import print_search
from marltui.client.replay import later_code, shown_config
from marltui.errors import suggest
from marltui.runs.control.status import Status, ranked_together, tally
from marltui.runs.filtering import needs_settings, run_matches, searchable_settings, words_of
from marltui.runs.history.events import Event
from marltui.runs.home import all_runs, find_run, find_sweep, home, runs_of
from marltui.runs.run import Run
from marltui.runs.state.records import GroupProgress
from marltui.runs.storage.files import LineTail, bytes_in
from marltui.runs.studies import Search, StudyFolder

_WHOLE = ("segment", "iteration", "frames")
_COUNTERS = (*_WHOLE, "time", "fps")


def ls(
    typed: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORD]...", help="Like a tag, !failed or goal_radius=0.2."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the runs that have all of these words, oldest first.

    Examples:
      marltui ls --json
      marltui ls paper lr=3e-4
    """
    words = words_of(" ".join(typed or []))
    runs = []
    for run in all_runs():
        settings = searchable_settings(run) if needs_settings(words) else {}
        if run_matches(status := run.status(), settings, words):
            runs.append((status, run))
    runs.sort(key=lambda pair: pair[0].created)
    if as_json:
        print_json_list(run.report(status) for status, run in runs)
    elif not runs:
        start = f"There are no runs in {home()}. Start one with `marltui launch`."
        say("No run matches." if words else start)
    else:
        score = _score_title([status for status, _ in runs])
        titles = ("ID", "STATE", "ITERATION", "TASK", "ALGORITHM", score, "STARTED", "SIZE", "")
        print_table([titles, *(_listed(status) for status, _ in runs)])


def _listed(status: Status) -> tuple[str, ...]:
    note = textwrap.shorten(status.note or "", 40, placeholder="…")
    labels = [*(f"#{tag}" for tag in status.tags), status.parent and f"from {status.parent}", note]
    return (
        *(status.id, status.state, status.iterations_text, status.task, status.algorithm),
        *(status.score_text, formatting.date(status.created)),
        *(formatting.memory(bytes_in([status.path])), " ".join(filter(None, labels))),
    )


def _score_title(statuses: list[Status]) -> str:
    title = "SCORE" if any(each.score for each in statuses) else "RETURNS"
    return f"FINAL {title}" if any(each.by_final for each in statuses) else title


def status(reference: RunOrSweepArgument, as_json: JsonOption = False) -> None:
    """Show a run's state, groups and checkpoints, or the runs of a sweep.

    Examples:
      marltui status last
      marltui status study --json
    """
    if sweep := find_sweep(reference):
        _sweep_status(sweep, as_json)
        return
    run = find_run(reference)
    now = run.status()
    report = run.report(now)
    if as_json:
        print_json(report)
        return
    device = f" on {now.machine.train_devices}" if now.machine else ""
    rows = [
        (now.id, now.state + (f", pid {now.pid} on {now.host}" if now.pid else "")),
        ("error", now.error),
        ("started", formatting.date(now.created)),
        ("tags", " ".join(now.tags)),
        ("note", now.note),
        ("forked from", now.parent),
        ("queue", now.in_queue and now.activity),
        ("Slurm job", now.job),
        ("sweep", now.sweep and " ".join([now.sweep, *now.swept])),
        ("training", f"{now.algorithm}, {now.task}{device}"),
        ("progress", now.progress_text),
        ("simulator", now.simulator.compiled is not None and now.simulator),
        ("score", now.score and f"{now.score} ({now.score.mode} is best)"),
        ("final evaluation", now.final_text),
        *(("group", _group_text(name, group)) for name, group in now.groups.items()),
        *(("finding", each) for each in now.findings if each.severity != "info"),
        *(("checkpoint", _checkpoint_text(saved)) for saved in report["checkpoints"]),
        ("folder", f"{run.path} ({formatting.memory(report['disk_bytes'])})"),
    ]
    print_table([(title, str(value)) for title, value in rows if value])


def _group_text(name: str, group: GroupProgress) -> str:
    last = group.last_return
    policy = [
        formatting.sharing(group.share_policy_params),
        *(["on auto"] if group.auto else []),
        *(["frozen"] if group.frozen else []),
        f"plays {group.plays}" if group.plays else f"{group.policy_parameters:,} parameters",
    ]
    outcome = "no episode has ended" if last is None else f"return {formatting.number(last)}"
    details = [*policy, outcome] if group.policy_parameters else [outcome]
    return f"{name} ({', '.join(group.agents)}): {', '.join(details)}"


def _checkpoint_text(saved: dict[str, Any]) -> str:
    details = [saved["reason"], *(f"best for {name}" for name in saved["best_for"])]
    return f"{saved['id']} ({', '.join(details)}{', abandoned' if saved['abandoned'] else ''})"


def _sweep_status(name: str, as_json: bool) -> None:
    if as_json:
        print_json_list(run.report() for run in runs_of(name))
        return
    if isinstance(study := (folder := StudyFolder(name)).read_current(), Search):
        print_search(folder, study)
        return
    statuses = ranked_together([run.status() for run in runs_of(name)])
    rows = []
    for x in statuses:
        remark = x.error or x.activity or ""
        rows.append((x.id, x.state, x.iterations_text, " ".join(x.swept), x.score_text, remark))
    show(f"{name}: {study or tally(statuses)}")
    print_table([("ID", "STATE", "ITERATION", "OVERRIDES", _score_title(statuses), ""), *rows])


def events(reference: RunArgument, as_json: JsonOption = False) -> None:
    """Show what has happened to a run, with the answer to each command.

    Example:
      marltui events last
    """
    log = find_run(reference).events
    if as_json:
        print_json_list(event.model_dump() for event in log)
    elif widths := widths_of(map(_event_row, log)):  # read twice, so that none has to be held
        print_rows(map(_event_row, log), widths)


def _event_row(event: Event) -> tuple[str, ...]:
    when = time.strftime("%F %T", time.localtime(event.time))
    return when, f"i{event.iteration}", event.kind, event.message


def logs(
    reference: RunArgument,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing until the run ends.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the learner's output, tracebacks included.

    Example:
      marltui logs last -f
    """
    chunks = _log_chunks(find_run(reference), follow)
    if as_json:
        print_json_list(chain.from_iterable(chunks))
    else:
        for lines in chunks:
            print(formatting.printable("\n".join(lines)), flush=True)


def _log_chunks(run: Run, follow: bool) -> Iterator[list[str]]:
    tail = LineTail(run.log_path)
    for now in run.watch():
        while lines := tail.read(finished=now.state.ended or not follow, most_bytes=2**20):
            yield lines
        if not follow:
            return


def metrics(
    reference: RunArgument,
    output_format: Annotated[Literal["jsonl", "csv"], typer.Option("--format")] = "jsonl",
    globs: Annotated[
        list[str] | None,
        typer.Option("--key", metavar="GLOB", help="Only these keys, like 'loss/*'. Repeatable."),
    ] = None,
    abandoned: Annotated[
        bool, typer.Option("--abandoned", help="Print the stretches that going back cut off.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a run's history, each iteration once.

    Example:
      marltui metrics last --format csv --key 'return/*'
    """
    from marltui.runs.history.metrics import MetricReader  # brings NumPy, which `ls` can do without

    run = find_run(reference)
    run.manifest()  # refuses a newer format
    reader = MetricReader.matching(run.metrics_path, globs or [])
    known = reader.keys()
    for glob in globs or []:
        if len(known) > 1 and not any(fnmatchcase(key, glob) for key in known):
            say(f"No key matches {glob!r}. {suggest(glob, known)}")

    rows = map(_printed, reader.abandoned_rows() if abandoned else reader.rows())
    if as_json:
        print_json_list(rows)
    elif output_format == "jsonl":
        for row in rows:
            print_json(row)
    else:
        keys = set().union(*reader.abandoned_rows()) if abandoned else reader.read()
        columns = sorted({"iteration", *keys}, key=_column_order)
        writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
        writer.writerow({key: csv_cell(key) for key in columns})
        writer.writerows(rows)


def _column_order(key: str) -> tuple[int, str]:
    return (_COUNTERS.index(key) if key in _COUNTERS else len(_COUNTERS)), key


def _printed(row: dict[str, float]) -> dict[str, Any]:
    return {
        key: int(row[key])
        if (key in _WHOLE or key.startswith("memory/")) and row[key] % 1 == 0
        else row[key]
        for key in sorted(row, key=_column_order)
    }


def attach(
    reference: RunOrSweepArgument,
    read_only: Annotated[bool, typer.Option("--read-only", help="Turn off keys that act.")] = False,
) -> None:
    """Open the dashboard on one run, live or ended, or on a sweep.

    Examples:
      marltui attach last
      marltui attach /shared/ada/runs/calm-otter --read-only
    """
    if sweep := find_sweep(reference):
        open_sweep(sweep, read_only=read_only)
    run = find_run(reference)
    run.manifest()  # refuses a newer format
    open_dashboard(run, read_only=read_only)


def config(
    reference: RunArgument,
    replay: Annotated[
        bool, typer.Option("--replay", help="As launched, with every change as a schedule.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a run's present config, or the one that replays it.

    Example:
      marltui config last --replay > again.yaml
    """
    from marltui.client.stored_config import heading_for  # brings Hydra

    run = find_run(reference)
    values, left_out = shown_config(run, replay)
    if left_out:
        say(f"A schedule can't set {', '.join(left_out)}, as a resume or fork did here.")
    if replay and (later := later_code(run)):
        say(f"A replay keeps to the first code, and the run took other at iteration {later[0]}.")
    if as_json:
        print_json(values)
    else:
        print(heading_for(run, replay) + yaml.safe_dump(values, sort_keys=False), end="")
