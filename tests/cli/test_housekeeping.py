"""Tags, notes, names, the filter, and freeing disk."""

import os

import pytest

from marltui.runs.filtering import run_matches, words_of
from marltui.runs.home import find_run
from tests.cli.support import marltui, marltui_json
from tests.support import stored_run


def listed(*words):
    return [each["id"] for each in marltui_json("ls", *words)]


def test_a_run_is_found_by_its_tags_its_note_and_its_settings():
    for number, name in enumerate(("one", "two", "three")):
        stored_run(name, created=number + 1.0)
    marltui("tag", "one", "two", "--add", "paper", "--add", "draft")
    marltui("tag", "two", "--remove", "draft")
    marltui("note", "three", "[b]Größe[/b] \x1b[31mtest")
    marltui("rename", "two", "final")
    assert listed("paper") == listed("#paper") == ["one", "final"]
    assert listed("paper", "!draft", "max_steps=4") == ["final"]
    assert listed("größe") == ["three"]
    status = marltui_json("status", "three")
    assert (status["note"], status["tags"], status["parent"]) == ("[b]Größe[/b] test", [], None)
    assert status["disk_bytes"] == sum(
        x.stat().st_size for x in find_run("three").path.rglob("*") if x.is_file()
    )
    assert "is taken" in marltui("rename", "one", "final", expect=2).stderr
    assert "can't be a tag" in marltui("tag", "one", "--add", "a b", expect=2).stderr
    assert [each["id"] for each in marltui_json("rm", "one", "three", "-y")] == ["one", "three"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("goal_radius=0.2", False),
        ("goal_radius=.25", True),
        ("task.kwargs.goal_radius=2.5e-1", True),
        ("radius=0.25", False),
        ("goal_radius>2e-1", True),
        ("goal_radius<0.25", False),
        ("goal_radius<=0.25", True),
        ("task>1", False),
        ("task=balance", True),
        ("!shared=true", False),
    ],
)
def test_a_setting_matches_by_its_value(query, found):
    settings = {"task.kwargs.goal_radius": 0.25, "task": "vmas/balance", "shared": True}
    assert run_matches(stored_run("one").status(), settings, words_of(query)) is found


def test_gc_says_what_it_frees_and_keeps_the_newest_the_best_and_the_manual(tmp_path):
    run = stored_run("old", [{"return/red": 0}])
    kinds = [("interval", 1), ("interval", 9), ("manual", 0), ("change", 2), ("interval", 3)]
    for iteration, (reason, value) in enumerate([*kinds, ("finish", 4)]):
        about = {"frames": 0, "metrics_segment": 0, "returns": {"red": value}, "reason": reason}
        run.checkpoints.add(
            lambda folder: (folder / "weights").write_bytes(bytes(10**6)) and None,
            iteration=iteration,
            **about,
        )
    os.link(run.checkpoints.folder / "0001-i0" / "weights", tmp_path / "a fork's")
    size = marltui_json("status", "old")["disk_bytes"]

    planned = marltui_json("gc", "--dry-run")
    assert planned["runs"][0]["checkpoints"] == ["0001-i0", "0004-i3", "0005-i4"]
    assert planned["bytes"] == pytest.approx(2 * 10**6, abs=2000)
    assert "--yes" in marltui("gc", expect=1).stderr
    assert marltui_json("status", "old")["disk_bytes"] == size

    marltui("gc", "--yes")
    assert [each.id for each in run.checkpoints.saved()] == ["0002-i1", "0003-i2", "0006-i5"]
    marltui("gc", "old", "--also", "best,manual", "--yes")
    assert [each.id for each in run.checkpoints.saved()] == ["0006-i5"]


def test_gc_keeps_the_checkpoint_that_a_resume_would_fall_back_to():
    run = stored_run("old", [{"return/red": 0}])
    for iteration in range(3):
        about = {"iteration": iteration, "frames": 0, "metrics_segment": 0, "reason": "interval"}
        run.checkpoints.add(lambda folder: (folder / "weights").touch(), **about)
    (run.checkpoints.folder / "0003-i2" / "weights").write_text("torn")
    marltui("gc", "--yes")
    assert [each.id for each in run.checkpoints.saved()] == ["0002-i1", "0003-i2"]


def test_a_trainers_own_keys_are_printed_as_they_were_logged():
    stored_run("own", [{"iteration_time": 0.37, "memory/share": 0.5, "frames": 10}])
    expected = {"iteration": 1, "frames": 10, "iteration_time": 0.37, "memory/share": 0.5}
    assert marltui_json("metrics", "own") == [expected]
