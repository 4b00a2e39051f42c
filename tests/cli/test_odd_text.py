"""Whatever a name holds, a row stays one line and its columns stay in place."""

import csv
import re
import sys

import pytest

from marltui import formatting
from marltui.runs.history.events import Event
from marltui.runs.state.records import State
from marltui.tui.draw.table import Column, table
from tests.cli.support import marltui
from tests.reports.support import scored_run
from tests.support import stored_run

ODD = "a\nb\r\nc\td\u2028e\x1b[31m\x85f\u202e"
PLAIN = "a b c d e f"


def said(*arguments):
    done = marltui(*arguments)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (ODD, PLAIN),
        ("a\rb\x0bc\x0c", "a b c "),
        ("a\udc80\x00", "a"),
        ("γ  日\u200d", "γ  日\u200d"),
    ],
)
def test_breaks_become_spaces_and_codes_go(text, line):
    assert formatting.single_line(text) == line


@pytest.mark.parametrize("command", ["ls", "status a", "events a", "doctor a"])
def test_a_run_reads_as_one_with_plain_names(command):
    def output(text):
        rows = [{"frames": 1, f"loss/{text}/td": float("nan")}]
        run = stored_run("a", rows, State.FAILED, error=text, groups={text: [text]})
        progress = run.progress()
        progress.groups[text].last_return = 1.0
        run.write_progress(progress)
        run.write_manifest(run.manifest().model_copy(update={"task": text}))
        run.change_labels(note=text.replace("\x1b[31m", ""))  # which `note` takes out
        run.events.path.write_text("")
        run.events.append(Event(time=0, iteration=1, kind="notice", message=text))
        printed = said(*command.split())
        run.remove()
        return re.sub(r"\S+ MiB", "", printed)

    assert PLAIN in (plain := output(PLAIN))
    assert output(ODD) == plain


def test_a_tracked_key_leaves_the_progress_and_the_tables_whole():
    code = f"import marltui_track as t; t.log({{{f'return/{ODD}'!r}: 2}})"
    lines = marltui("exec", "--name", "a", "--", sys.executable, "-c", code).stdout.splitlines()
    assert lines[1].endswith(f"return/{PLAIN} 2")
    titles, row = marltui("ls").stdout.splitlines()
    assert row[titles.index("RETURNS") :].startswith(f"{PLAIN} 2  20")


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_a_comparison_reads_as_one_with_plain_names(form):
    def output(text):
        runs = [scored_run(f"r{n}", [n], f"seed={n}", group=text) for n in range(2)]
        printed = said("compare", "r0", "r1", "--metric", f"return/{text}", "--format", form)
        for run in runs:
            run.remove()
        return printed

    assert PLAIN in (plain := output(PLAIN))
    assert output(ODD) == plain


def test_csv_spells_the_codes_out_and_so_keeps_keys_apart():
    stored_run("a", [{"x\ry": 1, "x\ny": 2, "x y": 3}])
    assert said("metrics", "a", "--format", "csv") == "iteration,x\\ny,x\\ry,x y\n1,2.0,1.0,3.0\n"
    scored_run("b", [1], group="x\u2028\x1by")
    printed = marltui("compare", "b", "--format", "csv").stdout
    assert {row["group"] for row in csv.DictReader(printed.splitlines())} == {
        "blue",
        r"x\u2028\x1by",
    }


def test_the_dashboards_columns_are_as_wide_as_what_is_drawn():
    def drawn(text):
        rows = [[[(text, "")], [(text, "")], [("|", "")]]]
        return table([Column("left"), Column("right", right=True), Column("end")], rows, 60)

    assert drawn(ODD.replace("\t", " ")) == drawn(PLAIN)
