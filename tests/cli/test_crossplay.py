from contextlib import closing

import pytest
import torch

from marltui.client.crossplay import players_of
from marltui.runs.history.metrics import MetricWriter
from tests.cli.support import marltui, marltui_json
from tests.learner.support import make_trainer
from tests.reports.support import checkpointed
from tests.support import stored_run

BIDS = """
from tests.games.pettingzoo_games import Game, spaces

class Bids(Game):
    possible_agents = ["red_0", "blue_0", "green_0"]

    def __init__(self, choices=3):
        self.does = spaces.Discrete(choices)

    def earn(self, agent, actions):
        return 100 * actions[agent] + 10 * actions["red_0"] + actions["blue_0"]
"""


@pytest.fixture
def bidder(tmp_path, monkeypatch, pytestconfig):
    """Makes a run whose agents always bid the same."""
    (tmp_path / "bids.py").write_text(BIDS)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))

    @torch.no_grad()
    def make(name, bid, *overrides):
        task = ["task=pettingzoo/custom", f"task.env={tmp_path}/bids.py:Bids"]
        with closing(make_trainer(*task, *overrides)) as trainer:
            for group in trainer.algorithms.values():
                group.policy.weights[-1][:, bid] = 100  # the last layer's bias
            return checkpointed(name, trainer)

    return make


def test_each_group_of_each_run_meets_the_others_of_each(bidder):
    bidder("one", 1)
    bidder("two", 2, "algorithm=iql", "task.max_steps=9")
    result = marltui_json("crossplay", "one", "two@0", "--episodes", 2)
    assert [player["run"] for player in result["players"]] == ["one", "two"]
    assert {name: table["returns"] for name, table in result["groups"].items()} == {
        "red": [[111, 112], [221, 222]],
        "blue": [[111, 121], [212, 222]],
        "green": [[111, 122], [211, 222]],
    }
    assert result["groups"]["red"]["standard_errors"] == [[0, 0], [0, 0]]
    assert result["notes"] == ["All games use one@0001-i0's task.max_steps."]


def test_a_sweeps_run_without_a_checkpoint_is_left_out_with_a_note(bidder):
    for run in bidder("study-1", 1), stored_run("study-2"), bidder("study-3", 2):
        run.write_manifest(run.manifest().model_copy(update={"sweep": "study"}))
    result = marltui_json("crossplay", "study", "--episodes", 2)
    assert [player["run"] for player in result["players"]] == ["study-1", "study-3"]
    assert result["notes"] == ["study-2 has no checkpoint, and is left out."]


def test_runs_that_cant_play_each_other_are_refused(bidder):
    bidder("one", 1)
    bidder("wider", 1, "task.kwargs.choices=4")
    bidder("united", 1, "task.group_map={all:[red_0,blue_0,green_0]}")
    stored_run("unsaved")
    for names, code, words in (
        (["one"], 2, "nobody to play"),
        (["one", "unsaved"], 1, "unsaved: The run has no checkpoint"),
        (["one", "united"], 2, "differ in their groups"),
        (["one", "wider"], 1, "Discrete(4)} in wider"),
    ):
        assert words in marltui("crossplay", *names, expect=code).stderr


def test_a_runs_own_past_leaves_out_what_a_rollback_undid():
    run = stored_run("a", [{}] * 6)
    MetricWriter(run.metrics_path, parent=0, after_iteration=4).append(9, {})
    for segment, iteration in ((0, 1), (0, 2), (0, 4), (0, 4), (0, 6), (1, 7), (1, 9)):
        about = {"iteration": iteration, "metrics_segment": segment}
        run.checkpoints.add(lambda folder: None, frames=0, reason="manual", **about)

    def iterations(count, at=None):
        return [player.checkpoint.iteration for player in players_of(run, at, count)]

    assert [iterations(count) for count in (1, 3, 9)] == [[9], [1, 4, 9], [1, 2, 4, 7, 9]]
    assert iterations(5, at="0005-i6") == [6]
