import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

import marltui.tui
from marltui.tui.controls import Field, Scroll
from marltui.tui.draw.ascii import to_ascii
from marltui.tui.draw.marks import sparkline
from marltui.tui.draw.surface import changed_runs
from marltui.tui.draw.table import Column, table
from marltui.tui.draw.text import fit, width_of, wrap

lines = st.lists(st.tuples(st.text("ab 日⣿\x1b\n", max_size=8), st.sampled_from(["", "bad"])))
seeded = settings(derandomize=True, max_examples=200, deadline=None)


def plain(block):
    return ["".join(text for text, _ in line).rstrip() for line in block]


def cells_of(line):
    return [(c, role) for text, role in line for c in text for _ in range(cell_len(c))]


@seeded
@given(lines, st.integers(0, 30))
def test_a_fitted_line_is_exactly_as_wide_as_asked_and_holds_no_control_code(line, width):
    fitted = fit(line, width)
    assert width_of(fitted) == width
    assert all(text.isprintable() for text, _ in fitted)


@seeded
@given(lines, lines)
def test_the_changed_runs_turn_the_old_line_into_the_new(old, new):
    old, new = fit(old, 20), fit(new, 20)
    terminal = cells_of(old)
    for x, run in changed_runs(old, new):
        terminal[x : x + width_of(run)] = cells_of(run)
    assert terminal == cells_of(new)


def test_only_the_cells_that_differ_are_sent():
    old, new = ([("iteration ", ""), (f"{n} of 100", "bold")] for n in (41, 42))
    assert list(changed_runs(old, new)) == [(11, [("2", "bold")])]


def test_wrapping_keeps_indents_and_breaks_at_spaces_where_it_can():
    assert plain(wrap("  one two three " + "x" * 12, 12, lead=[("> ", "")])) == [
        ">   one two",
        "  three",
        "  xxxxxxxxxx",
        "  xx",
    ]


def test_a_table_drops_its_least_needed_columns_first():
    columns = [Column("Name"), Column("Task", optional=2), Column("N", right=True, optional=1)]
    rows = [[[("otter", "")], [("navigation", "")], [("12", "")]]]
    assert plain(table(columns, rows, 30)) == ["Name   Task         N", "otter  navigation  12"]
    assert plain(table(columns, rows, 12)) == ["Name    N", "otter  12"]


def test_every_glyph_in_the_dashboard_has_a_stand_in():
    sources = (path.read_text() for path in Path(marltui.tui.__file__).parent.rglob("*.py"))
    glyphs = set(re.findall(r"[^\x00-\x7f]", "".join(sources)))
    assert {glyph for glyph in glyphs if to_ascii(glyph) == "?"} == set()
    assert to_ascii("日é⣿") == "???:"


def test_a_sparkline_spans_its_range_and_shows_a_nan():
    assert sparkline((0, 0, 3, 3, float("nan"), 1, 6, 6), 4) == "▁▄×▇"


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (["left", "left", "X"], "lr=1 seedX=2"),
        (["ctrl+w"], "lr=1 "),
        (["home", "delete", "end", "backspace"], "r=1 seed="),
        (["left", "ctrl+u"], "2"),
    ],
)
def test_a_field_has_the_usual_editing_keys(keys, text):
    field = Field("lr=1 seed=2")
    assert all(map(field.type, keys))
    assert field.text == text


def test_a_following_scroll_stays_put_once_moved_and_follows_again_from_the_end():
    scroll, block = Scroll(follow=True), [[(str(n), "")] for n in range(20)]
    assert plain(scroll.lines(block[:10], 2)) == ["8", "9"]
    scroll.do_move(-1)
    assert plain(scroll.lines(block[:15], 2)) == ["7", "8"]
    scroll.do_bottom()
    assert plain(scroll.lines(block, 2)) == ["18", "19"]
