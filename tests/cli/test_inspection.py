import json
import math

from tests.support import marltui, marltui_json, stored_run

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
