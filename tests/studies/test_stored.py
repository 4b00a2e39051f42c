"""`study.json` as earlier releases wrote it, and as a later one may."""

import json

import pytest

from marltui.errors import MarltuiError
from marltui.runs.studies import StudyFolder, claim_sweep_name
from tests.support import stored_run

SEARCH = {"kind": "search", "name": "s", "score": {"key": "team_return", "mode": "max"}}
SEARCH |= {"method": "tpe", "overrides": [], "file": None, "ranges": [], "working_directory": "."}
SEARCH |= {"seeds": 1, "confirm": 0, "rounds": 1, "candidates": []}


def stored(**content):
    (folder := StudyFolder("s")).path.mkdir(parents=True)
    (folder.path / "study.json").write_text(json.dumps(content))
    return folder


def test_a_search_of_format_1_is_read_as_todays_and_written_as_format_2():
    winner = stored_run("winner")
    place = {"sweep": "s", "swept": ["experiment.lr=0.2", "seed=0"]}
    winner.write_manifest(winner.manifest().model_copy(update=place))
    old = {
        "overrides": ["init_from=teacher"],
        "pinned": ["init_from='teacher@0001-i2'", "groups.blue.plays='prey@0002-i4'"],
        "file": "/old/home/.studies/s/config.yaml",
        "candidates": [
            {"values": {"experiment.lr": lr}, "runs": [name], "confirming": []}
            for lr, name in ((0.1, "s-000"), (0.2, "s-001"))
        ],
    }
    search = (folder := stored(study=SEARCH | old, host="node-1", heartbeat=0)).read_current()
    assert search.sources == {"teacher": "teacher@0001-i2"}
    assert search.overrides == ["init_from=teacher", "groups.blue.plays='prey@0002-i4'"]
    assert (search.file, [x.runs for x in search.candidates]) == (
        "config.yaml",
        [["s-000"], ["winner"]],
    )

    folder.write(search)
    assert json.loads((folder.path / "study.json").read_text())["format_version"] == 2
    assert folder.read() == search


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"format_version": 3}, "s is in format 3, and this marltui reads up to 2. Upgrade"),
        ({"study": {"kind": "search"}}, "study.json is damaged"),
    ],
)
def test_a_study_that_cant_be_read_says_why(content, words):
    folder = stored(**content)
    with pytest.raises(MarltuiError, match=words):
        folder.read()
    assert folder.read_if_whole() is None


def test_a_launch_that_has_yet_to_write_its_study_keeps_the_name():
    (folder := StudyFolder("s")).path.mkdir(parents=True)
    with pytest.raises(MarltuiError, match="Another launch is starting s"):
        claim_sweep_name("s")
    assert folder.path.exists()
