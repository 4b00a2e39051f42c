import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from marltui.runs.history.metrics import POINT
from marltui.tui.draw.heatmap import by_cell
from marltui.tui.draw.picture import picture
from marltui.tui.draw.plot import AUTO, Curve, Lens, by_column, plot, round_ticks, smoothed
from marltui.tui.draw.text import width_of


def drawn(values, width=30, height=5, marks=(), **lens):
    """The axis's labels, and the rows beside them."""
    x = np.arange(1.0, len(values) + 1)
    curve = Curve(x, np.array(values, float), "")
    block = plot([curve], Lens(1, len(values), **lens), width, height, marks)
    return (
        [row[0][0][:-1].strip() for row in block],
        ["".join(text for text, _ in row[1:]) for row in block],
    )


@pytest.mark.parametrize("lens", [{}, {"smoothing": 0.97}, {"log": True}])
def test_a_one_step_spike_among_half_a_million_points_reaches_the_top(lens):
    values = np.ones(500_000)
    values[250_001] = 10
    labels, rows = drawn(values, **lens)
    assert (labels[0], labels[-1]) == ("10", "0" if not lens.get("log") else "1")
    assert [n for n, cell in enumerate(rows[0]) if cell != " "] == [len(rows[0]) // 2]


@pytest.mark.parametrize("odd", [math.nan, math.inf])
def test_one_non_finite_value_among_many_breaks_the_line_with_a_cross(odd):
    values = np.ones(50_000)
    values[10_000] = odd
    row = drawn(values)[1][2]
    assert row.count("×") == 1
    assert row.index("×") == len(row) // 5


def test_no_line_is_drawn_across_a_nan():
    row = drawn([1, 1, math.nan, 1, 1])[1][2]
    assert set(row[8:20]) == {" ", "×"}
    assert " " not in row[:6] + row[-6:]


def test_a_line_along_the_bottom_is_drawn():
    assert drawn([9, 1, 1, 1])[1][-1].endswith("⣀" * 15)


def test_the_log_scale_straightens_growth_and_takes_either_sign():
    labels, rows = drawn([1, 10, 100, 1000, 10_000], height=13, log=True)
    assert [label for label in labels if label] == ["10k", "1k", "10", "1"]
    assert rows == drawn([0, 1, 2, 3, 4], width=len(rows[0]) + 2, height=13)[1]
    assert [x for x in drawn([-100, 0, 100], height=13, log=True)[0] if x] == ["100", "0", "-100"]


def test_smoothing_is_an_exponential_average_corrected_for_its_start():
    x = np.arange(3.0)
    columns = smoothed(by_column(x, np.array([0.0, 3.0, 0.0]), 0, 2, 3), 0.5)
    np.testing.assert_allclose(columns.mean, [0, 2, 6 / 7])


def test_a_change_is_marked_where_it_was_made():
    assert drawn([0] * 100 + [1], width=23, marks=[51])[1][1].index("┊") == 10


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.floats(), min_size=1), st.integers(0, 40), st.integers(0, 14), st.booleans())
def test_any_values_make_a_chart_of_the_size_asked_for(values, width, height, log):
    curve = Curve(np.arange(float(len(values))), np.array(values), "", "A")
    block = plot([curve], Lens(0, len(values) - 1, log, 0.6 * log), width, height, [0], 0)
    assert [width_of(row) for row in block] in ([width] * height, [])
    assert block or width < 12 or height == 0


def test_a_heat_maps_cell_is_the_mean_of_its_iterations():
    points = np.array([(1, 1.0), (2, 3.0), (5, 7.0), (6, 9.0)], POINT)
    iterations = np.arange(1, 7, dtype=np.uint32)
    np.testing.assert_equal(by_cell(points, iterations, 3), [2, math.nan, 8])
    np.testing.assert_equal(by_cell(points[:2], iterations[:2], 4), [1, 1, 3, 3])


def test_a_picture_has_two_pixels_in_a_cell_in_any_colour_system():
    image = Image.new("RGB", (3, 2))
    image.putpixel((0, 0), (255, 0, 0))
    image.putpixel((0, 1), (0, 0, 255))
    assert picture(image, 3, 1, "truecolor") == [
        [("▀", "#f80000 on #0000f8"), ("  ", "#000000 on #000000")]
    ]
    assert picture(image, 3, 1, "256")[0][0] == ("▀", "color(196) on color(21)")
    assert picture(image, 3, 1, None) == [[("@  ", "")]]


def test_ticks_are_round_and_waste_little_of_the_chart():
    assert round_ticks(4.17, 19, 20) == [4, 5, 10, 15, 20]
    assert round_ticks(-0.031, 0.87, 5) == pytest.approx([-0.2, 0, 0.5, 1])


def test_only_a_noisy_curve_is_smoothed_by_default():
    steady, noisy = np.arange(60.0), np.random.default_rng(0).normal(size=60)
    assert drawn(steady, smoothing=AUTO) == drawn(steady)
    curve = Curve(steady, noisy, "red")
    roles = {role for row in plot([curve], Lens(0, 59, smoothing=AUTO), 40, 8) for _, role in row}
    assert roles == {"muted", "red", "faint"}
