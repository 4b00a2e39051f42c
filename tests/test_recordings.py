"""`eval --record` and `run.rollouts()`"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import marltui
from marltui.config.composing.compose import compose
from marltui.learner.checkpoints.loader import opened
from marltui.learner.envs.grouped import View
from marltui.learner.jobs import recording
from marltui.learner.jobs.evaluation import score
from marltui.policy import load_policy
from marltui.runs.state.records import Progress
from tests.cli.support import marltui as command
from tests.learner.combinations import GAMES
from tests.learner.support import train_in_process
from tests.support import NO_IDS, SMALL_BATCHES, TINY, game, stored_run

TAG = ["task=vmas/simple_tag", "task.max_steps=6", "experiment.compile_env=false"]
TOLL = ["task=pettingzoo/custom", game("Toll", "talking")[1], "task.kwargs.stay=3"]


def recorded(tmp_path, *overrides, episodes=3):
    run, short = stored_run("run"), ["experiment.max_n_iters=2", "experiment.evaluation=false"]
    run.write_progress(Progress())
    run.write_launch_config(compose([*SMALL_BATCHES, *short, *overrides]).plain())
    train_in_process(run)
    given = str(run.path), run.find_checkpoint(None).id, episodes, 0
    result = score(*given, record=str(tmp_path / "steps.parquet"))
    assert result == score(*given)
    rows, totals = parquet.read_table(tmp_path / "steps.parquet").to_pylist(), defaultdict(float)
    for row in rows:
        totals[row["episode"], f"return/{row['group']}/{row['agent']}"] += row["reward"]
    assert {episode for episode, _ in totals} == {*range(episodes)}
    for (episode, key), total in totals.items():
        assert total == pytest.approx(result["per_episode"][episode][key], abs=1e-4)
    return run, rows


def by_step(rows, episode):
    steps = defaultdict(list)
    for row in (x for x in rows if x["episode"] == episode):
        steps[row["step"]].append(row)
    assert list(steps) == list(range(len(steps)))
    return steps.values()


@pytest.mark.parametrize(
    "given",
    [
        ["model=gru", "model.hidden_size=8"],
        ["model=attention", "task.group_map=all_in_one_group", "algorithm=masac"],
        [f"model={GAMES}/group_models.py:Remembering", "algorithm=matd3"],
    ],
    ids=["gru", "attention", "own"],
)
def test_rewards_add_up_and_a_player_gives_the_actions_again(given, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "PIECE_BYTES", 20_000)
    run, rows = recorded(tmp_path, *TAG, *given)
    assert parquet.ParquetFile(tmp_path / "steps.parquet").num_row_groups > 1
    assert len(rows) == 3 * 6 * 4
    player = load_policy(run.id).player()
    for episode in range(3):
        player.reset()
        for step in by_step(rows, episode):
            actions = player.act({x["agent"]: torch.tensor([x["observation"]]) for x in step})
            for row in step:
                assert actions[row["agent"]][0].tolist() == pytest.approx(row["action"], abs=1e-5)
                assert row["velocity"] + row["position"] == row["observation"][:4]
                assert (row["terminated"], row["truncated"]) == (False, row["step"] == 5)
                assert np.isfinite(row["value"])


def test_a_recurrent_critics_values_are_those_over_the_whole_episode(tmp_path):
    run, rows = recorded(
        tmp_path, *TOLL, "task.kwargs.stay=5", "critic_model=gru", NO_IDS, episodes=5
    )
    steps = list(by_step(rows, 4))
    seen = torch.tensor([[[x["observation"] for x in step] for step in steps]])
    alive = torch.ones(1, 5, 2, dtype=torch.bool)
    with opened(run, None) as loaded:
        algorithm = loaded.algorithms["agents"]
        values = algorithm.scale.values(
            algorithm.critic(View({"observation": seen}, alive, alive, {}))
        )
    assert algorithm.scale.centre_and_unit[1] != 1
    torch.testing.assert_close(
        torch.tensor([[x["value"] for x in y] for y in steps]), values[0, ..., 0]
    )


def test_only_live_agents_have_rows_and_a_late_key_has_its_column(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "PIECE_BYTES", 1)
    _, rows = recorded(tmp_path, *TOLL, "algorithm=iql")
    first = [x for x in rows if x["episode"] == 0]
    assert [x["agent"][-1] for x in first] == [*"abababaa"]
    assert [x["terminated"] for x in first] == [n == 5 for n in range(8)]
    assert [x["info.late"] for x in first] == [None] * 7 + [7]
    assert all(x["info.cost"] == (2 if x["action"] else None) for x in rows)
    assert "value" not in first[0]
    assert "position" not in first[0]


def test_an_agent_that_is_paid_after_it_left_has_rows_for_that(tmp_path):
    _, rows = recorded(tmp_path, *TOLL, "task.kwargs.paid_after=true", episodes=1)
    assert [(x["reward"], x["action"]) for x in rows if x["observation"] is None] == [
        (0.25, None)
    ] * 2


def test_entries_have_a_column_each_and_images_stay_nested(tmp_path):
    _, rows = recorded(tmp_path, *game("Everything"), "task.kwargs.actions=dict", episodes=1)
    names = {name.partition(".")[0] for name in rows[0] if "." in name}
    assert names >= {"observation", "action"}
    assert 3 in {np.ndim(x) for name, x in rows[0].items() if name.startswith("observation.")}


def test_through_the_command_and_through_python(tmp_path):
    run = marltui.launch(*TINY, "experiment.max_n_iters=1", name="tiny")
    run.wait()
    command("eval", "tiny", "--episodes", "2", "--record", tmp_path / "a.parquet")
    table = run.rollouts(2)
    assert isinstance(table, pa.Table)
    assert table.equals(parquet.read_table(tmp_path / "a.parquet"))
    assert table.to_pandas().groupby("episode").step.max().tolist() == [3, 3]
    refused = command("eval", "tiny", "--record", tmp_path / "a.csv", expect=2)
    assert "ends in .parquet" in refused.stderr
