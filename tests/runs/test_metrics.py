import math

from marltui.runs.history.metrics import MetricReader, MetricWriter


def write(writer, key, iterations, value):
    for iteration in iterations:
        writer.append(iteration, {key: value})


def test_keys_come_and_go_and_a_missing_value_is_not_a_nan(tmp_path):
    writer = MetricWriter(tmp_path)
    writer.append(1, {"a": 0.1})
    writer.append(2, {"b/c": math.inf})
    writer.append(3, {"a": math.nan, "b/c": 2**53})
    first, second, third = MetricReader(tmp_path).rows()
    assert (first, second) == ({"iteration": 1, "a": 0.1}, {"iteration": 2, "b/c": math.inf})
    assert math.isnan(third["a"])
    assert third["b/c"] == 2**53


def test_columns_are_read_by_key_and_range(tmp_path):
    writer = MetricWriter(tmp_path)
    for iteration in range(1, 10):
        writer.append(iteration, {"a": iteration * 10, "b": 0})
    columns = MetricReader(tmp_path, lambda key: key == "a").read(first=3, last=4)
    assert set(columns) == {"iteration", "a"}
    assert columns["a"].tolist() == [(3, 30), (4, 40)]


def test_going_back_cuts_the_history_for_a_reader_that_is_already_open(tmp_path):
    reader = MetricReader(tmp_path)
    write(MetricWriter(tmp_path), "a", range(1, 5), 0)
    assert reader.has_news()
    assert not reader.has_news()

    second = MetricWriter(tmp_path, parent=0, after_iteration=2)
    assert reader.has_news()
    assert reader.read()["a"].tolist() == [(1, 0), (2, 0)]
    write(second, "a", [3], 1)
    assert reader.read()["a"].tolist() == [(1, 0), (2, 0), (3, 1)]

    # The abandoned stretch is still there to go back to.
    write(MetricWriter(tmp_path, parent=0, after_iteration=4), "a", [5], 2)
    assert [row["a"] for row in reader.rows()] == [0, 0, 0, 0, 2]


def test_a_row_that_was_cut_short_is_left_out(tmp_path):
    write(MetricWriter(tmp_path), "a", [1, 2], 7)
    counter = tmp_path / "0" / "0.bin"
    counter.write_bytes(counter.read_bytes()[:-5])
    assert list(MetricReader(tmp_path).rows()) == [{"iteration": 1, "a": 7}]
