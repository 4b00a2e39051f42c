import json
import math
import time

from marltui.cli.output import print_json_list
from marltui.runs.history.events import Event
from tests.cli.support import marltui, marltui_json
from tests.support import stored_run

ROWS = [
    {"frames": 10, "loss/red/critic": math.nan},
    {"frames": 20, "loss/red/critic": -math.inf, "return/red": 1.5},
]


def test_metrics_leave_out_the_unmeasured_and_spell_out_the_non_finite():
    stored_run("a", ROWS)
    assert list(map(json.loads, marltui("metrics", "a").stdout.splitlines())) == [
        {"iteration": 1, "frames": 10, "loss/red/critic": "nan"},
        {"iteration": 2, "frames": 20, "loss/red/critic": "-inf", "return/red": 1.5},
    ]


def test_a_long_list_is_printed_as_it_is_read(capsys):
    def rows():
        yield {"a": math.inf}
        assert capsys.readouterr().out == '[{"a": "inf"}'
        yield 2

    print_json_list(rows())
    assert capsys.readouterr().out == ", 2]\n"


def test_metrics_as_json_are_one_list_of_the_same_rows():
    stored_run("a", ROWS)
    rows = marltui("metrics", "a").stdout.splitlines()
    assert marltui("metrics", "a", "--json").stdout == f"[{', '.join(rows)}]\n"
    assert marltui("metrics", "a", "--json", "--abandoned").stdout == "[]\n"


def test_events_line_up_and_leave_out_half_lines():
    log = stored_run("a").events
    assert (marltui("events", "a").stdout, marltui_json("events", "a")) == ("", [])
    log.path.write_text('{"iteration": 1, "ki')
    log.append(first := Event(time=0, iteration=1, kind="checkpoint", message="saved"))
    log.append(second := Event(time=0, iteration=100, kind="notice", message="hm"))
    log.path.write_text(log.path.read_text() + first.model_dump_json())
    assert marltui_json("events", "a") == [first.model_dump(), second.model_dump()]
    when = time.strftime("%F %T", time.localtime(0))
    assert marltui("events", "a").stdout == (
        f"{when}  i1    checkpoint  saved\n{when}  i100  notice      hm\n"
    )


def test_metrics_as_csv_by_glob():
    stored_run("a", ROWS)
    done = marltui("metrics", "a", "--format", "csv", "--key", "return/*", "--key", "frmes")
    assert done.stdout == "iteration,return/red\n1,\n2,1.5\n"
    assert "Did you mean frames?" in done.stderr


def test_logs_drop_terminal_codes_and_follow_until_the_end():
    stored_run("a").log_path.write_text("\x1b[31mred\x1b[0m\nno newline")
    assert marltui("logs", "a", "-f").stdout == "red\nno newline\n"


def test_without_runs_or_a_terminal_commands_say_what_to_do():
    assert marltui_json("ls") == []
    assert "marltui launch" in marltui("status", "last", expect=2).stderr
    assert "needs a terminal" in marltui(expect=2).stderr
