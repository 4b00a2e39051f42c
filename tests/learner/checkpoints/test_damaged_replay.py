"""Damage to a checkpoint's replay costs the rows that it touches, and nothing else."""

import json
import os

import pytest
import torch

import marltui
from marltui.client.garbage import find_garbage
from marltui.learner.checkpoints import archive
from marltui.learner.checkpoints.serialization import TENSORS, load_state, save_state
from marltui.learner.runtime.checkpointer import Checkpointer
from marltui.learner.tensors import leaves, take
from marltui.runs.run import Run
from marltui.runs.state.changes import Steering
from marltui.runs.state.checkpoints import CheckpointStore
from tests import support
from tests.learner.checkpoints.test_checkpointing import SETTINGS
from tests.learner.support import collect, iterate, make_trainer


def rot(path):
    """The size and the time stay, as when a disk does it."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[-2:] = (byte ^ 0xFF for byte in data[-2:])
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


class Saving:
    """A trainer whose replay has each row's number in the place of its reward."""

    def __init__(self, folder, *settings):
        self.store, self.trainer = CheckpointStore(folder), make_trainer(*SETTINGS, *settings)
        self.checkpointer = Checkpointer(self.store, self.trainer)

    @property
    def replay(self):
        return self.trainer.algorithms["agents"].replay

    def fill(self, n_batches):
        for _ in range(n_batches):
            rows = collect(self.trainer).experience["agents"].rows
            numbers = self.replay.added + torch.arange(len(rows.is_step))
            self.replay.add(rows._replace(reward=rows.reward * 0 + numbers[:, None]))
            steps = numbers[rows.is_step]
            self.replay.prioritise(steps % self.replay.capacity, [steps[:, None, None] + 2.0])
            self.checkpointer.keep_up()
        return self

    def save(self):
        self.checkpointer.save(Steering(config={}, changes=[]), reason="stop", metrics_segment=0)
        return self.store.newest()

    def load(self):
        whole, passed_over = self.store.newest_whole()
        assert (whole, passed_over) == (self.store.newest(), [])
        self.afresh = self.checkpointer.load(whole, same_episodes=True)
        return self

    def steps(self):
        """From each step's number to its priority and its columns."""
        replay = self.replay
        places = replay.priorities.nonzero().flatten().tolist()
        return {
            int(replay.rows.reward[at, 0]): [replay.priorities[at], *leaves(take(replay.rows, at))]
            for at in places
        }


@pytest.fixture(autouse=True)
def small_increments(monkeypatch):
    monkeypatch.setattr(archive, "LEAST_BYTES", 8_000)


def files_of(checkpoint):
    return load_state(checkpoint.path)["groups"]["agents"]["replay"]["increments"]


@pytest.mark.parametrize("n_batches", [5, 11], ids=["filling", "wrapped"])
@pytest.mark.parametrize(
    ("which", "harm"),
    [([0], rot), ([1], truncate), ([-2], os.unlink), ([-1], rot), ([0, 2], rot), ([1, 2], rot)],
)
def test_exactly_the_damaged_rows_are_lost(tmp_path, n_batches, which, harm):
    before = Saving(tmp_path).fill(n_batches)
    files, steps = files_of(checkpoint := before.save()), before.steps()
    assert "latest" in files[-1][0]
    assert (before.replay.added > before.replay.capacity) == (n_batches == 11)
    lost, starts = set(), [0, *(end for _, end in files[:-1])]
    for at in which:
        harm(checkpoint.path / files[at][0])
        lost |= {*range(starts[at] - 1, files[at][1])}  # the row before has lost its next view

    after = Saving(tmp_path).load()
    expected = {number: each for number, each in steps.items() if number not in lost}
    torch.testing.assert_close(after.steps(), expected, rtol=0, atol=0)
    named = ", ".join(files[at][0] for at in which)
    assert after.afresh == "; part of the replay is lost"
    assert after.checkpointer.losses == [
        f"In checkpoint {checkpoint.id}, the replay of agents has lost "
        f"{len(steps) - len(expected)} of its {len(steps)} frames, since {named} "
        f"{'are' if which[1:] else 'is'} damaged or missing."
    ]

    after.save()
    onward, again = iterate(after.trainer, 3), Saving(tmp_path).load()
    assert (again.afresh, again.checkpointer.losses) == ("", [])
    assert iterate(again.trainer, 3) == onward


def test_no_window_reaches_across_a_gap_in_the_middle_of_a_trajectory(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "LEAST_BYTES", 2_000)
    before = Saving(tmp_path).fill(11)
    files, steps = files_of(checkpoint := before.save()), before.steps()
    assert any(end - 1 in steps for _, end in files[:-1:2]), "no trajectory is cut"
    for name, _ in files[1::2]:
        rot(checkpoint.path / name)

    replay = Saving(tmp_path).load().replay
    starts = replay.priorities.nonzero().flatten()
    earlier = replay.steps_before(starts, 4)
    rows = replay.sample_at(starts - earlier, torch.ones(len(starts)), length=8).rows
    assert earlier.max() > 0
    assert (rows.reward[:, :, 0].diff()[rows.is_step[:, :-1]] == 1).all()


def test_with_all_of_it_lost_the_weights_go_on(tmp_path):
    before = Saving(tmp_path, "experiment.off_policy_n_steps=3")
    iterate(before.trainer, 8)
    for path in before.save().path.glob("replay-*"):
        rot(path)
    after = Saving(tmp_path, "experiment.off_policy_n_steps=3").load()
    frames = int(before.replay.priorities.count_nonzero())
    assert (after.afresh, len(after.replay)) == ("; replay starts afresh", 0)
    assert (
        f"lost {frames} of its {frames} frames and its priorities" in after.checkpointer.losses[0]
    )
    old, new = (x.trainer.algorithms["agents"].policy.network.state_dict() for x in (before, after))
    torch.testing.assert_close(new, old, rtol=0, atol=0)
    iterate(after.trainer)
    assert after.trainer.iteration == 9


def test_lost_priorities_cost_no_row(tmp_path):
    before = Saving(tmp_path).fill(11)
    rot(before.save().path / "replay-0-priority.safetensors")
    after = Saving(tmp_path).load()
    expected = {n: [torch.tensor(1.0), *columns] for n, (_, *columns) in before.steps().items()}
    torch.testing.assert_close(after.steps(), expected, rtol=0, atol=0)
    assert "has lost its priorities, since replay-0-priority" in after.checkpointer.losses[0]


def test_the_older_layout_with_the_latest_rows_among_the_weights_is_salvaged_too(tmp_path):
    before = Saving(tmp_path / "new").fill(11)
    *files, _ = files_of(checkpoint := before.save())

    def write(folder):
        state = before.trainer.state_dict()
        latest = [columns for _, columns in before.replay.pieces(since=files[-1][1])]
        state["groups"]["agents"]["replay"].update(increments=files, pieces=latest)
        del state["format_version"]
        save_state(state, folder)
        for name, _ in files:
            os.link(checkpoint.path / name, folder / name)

    about = {"iteration": 0, "frames": 0, "reason": "stop", "metrics_segment": 0}
    CheckpointStore(tmp_path / "old").add(write, **about)
    rot(checkpoint.path / files[-1][0])
    old, new = Saving(tmp_path / "old").load(), Saving(tmp_path / "new").load()
    torch.testing.assert_close(old.steps(), new.steps(), rtol=0, atol=0)
    assert old.checkpointer.losses == new.checkpointer.losses != []


def test_a_learner_writes_again_what_is_damaged_under_it_and_not_what_is_only_touched(tmp_path):
    saving = Saving(tmp_path).fill(5)
    [name, _], *_ = files_of(first := saving.save())
    os.utime(first.path / name, (1, 1))
    assert (saving.save().path / name).samefile(first.path / name)
    truncate(first.path / name)
    assert len(files_of(saving.save())) > 1, "one bad byte would cost the whole buffer"
    after = Saving(tmp_path).load()
    assert after.checkpointer.losses == []
    torch.testing.assert_close(after.steps(), saving.steps(), rtol=0, atol=0)


def test_damaged_weights_still_fall_back_and_hold_no_replay(tmp_path):
    saving = Saving(tmp_path)
    first, second = saving.fill(4).save(), saving.fill(1).save()
    replay = json.loads((second.path / "state.json").read_text())["groups"]["agents"]["replay"]
    assert "$tensor" not in json.dumps(replay)
    rot(second.path / TENSORS)
    rot(second.path / files_of(first)[0][0])
    assert saving.store.newest_whole() == (first, [second.path / TENSORS])


def test_gc_a_fork_a_resume_and_a_rollback_go_on_and_say_what_is_lost(home):
    settings = [*support.TINY, "algorithm=iql", *support.game("Game"), "experiment.max_n_iters=4"]
    support.marltui("launch", *settings, "experiment.checkpoint_interval=1", "--name", "worn")
    run = marltui.Run("worn")
    run.wait()
    *_, earlier, last = Run(run.path).checkpoints.saved()
    [gone], [rotten] = last.path.glob("replay-*"), earlier.path.glob("replay-*")
    gone.unlink()
    rot(rotten)
    [garbage] = find_garbage([Run(run.path)], also=["best"])
    assert (earlier.path in garbage.folders, last.path in garbage.folders) == (True, False)

    def words(saved, file):
        return f"lost {saved.frames} of its {saved.frames} frames, since {file.name} is damaged"

    longer = "experiment.max_n_iters=5"
    forked = support.marltui("fork", "worn", longer, "--name", "child")
    assert words(last, gone) in forked.stderr
    assert marltui.Run("child").wait()["iteration"] == 5
    resumed = support.marltui("resume", "worn", longer, "experiment.keep_checkpoints_num=9")
    assert words(last, gone) in resumed.stderr
    assert run.wait()["iteration"] == 5
    assert words(earlier, rotten) in support.marltui("rollback", "worn", "--to", earlier.id).stderr
    assert run.status()["iteration"] == earlier.iteration
