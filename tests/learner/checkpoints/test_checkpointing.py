import shutil

import pytest

from marltui.learner.checkpoints import archive
from marltui.learner.runtime.checkpointer import Checkpointer
from marltui.runs.state.changes import Steering
from marltui.runs.state.checkpoints import CheckpointStore
from tests.learner.support import iterate, make_trainer, share

SETTINGS = [
    "algorithm=iql",
    "task=vmas/navigation",
    "model=gru",
    "model.hidden_size=4",
    "experiment.observe_agent_id=false",  # the size of a row decides where the files end
    "experiment.share_policy_params=false",
    "experiment.off_policy_memory_size=90",
    "experiment.off_policy_use_prioritized_replay_buffer=true",
]


@pytest.fixture
def saving(tmp_path, monkeypatch):
    """An increment is two iterations' rows here."""
    monkeypatch.setattr(archive, "LEAST_BYTES", 12_000)
    store, trainer = CheckpointStore(tmp_path / "checkpoints"), make_trainer(*SETTINGS)
    checkpointer = Checkpointer(store, trainer)

    def go_on_and_save(n_iterations):
        for _ in range(n_iterations):
            iterate(trainer)
            checkpointer.keep_up()
        checkpointer.save(Steering(config={}, changes=[]), reason="interval", metrics_segment=0)
        return store.newest()

    return store, trainer, go_on_and_save


def increments(checkpoint):
    return {path.name: path.stat().st_ino for path in checkpoint.path.glob("replay-0-[0-9]*")}


def assert_goes_on_alike(trainer, checkpoint, tmp_path):
    expected = iterate(trainer, 3)
    shutil.copytree(checkpoint.path, tmp_path / "copy" / checkpoint.id)
    store, resumed = CheckpointStore(tmp_path / "copy"), make_trainer(*SETTINGS)
    assert Checkpointer(store, resumed).load(store.newest_whole()[0], same_episodes=True) == ""
    assert iterate(resumed, 3) == expected


def test_an_increment_is_written_once_and_dropped_when_the_ring_has_passed_it(saving, tmp_path):
    store, trainer, go_on_and_save = saving
    first, second = increments(go_on_and_save(3)), increments(go_on_and_save(2))
    assert len(first) == 1
    assert first.items() < second.items()
    last = go_on_and_save(8)
    store.prune(keep=1)
    assert not first.keys() & increments(last).keys()
    assert len(increments(last)) <= 4
    assert_goes_on_alike(trainer, last, tmp_path)


def test_rows_that_a_merge_has_changed_are_written_again(saving, tmp_path):
    _, trainer, go_on_and_save = saving
    go_on_and_save(4)
    share(trainer, True)
    assert_goes_on_alike(trainer, go_on_and_save(0), tmp_path)


def test_a_checkpoint_that_was_deleted_by_hand_takes_nothing_with_it(saving, tmp_path):
    _, trainer, go_on_and_save = saving
    shutil.rmtree(go_on_and_save(4).path)
    assert_goes_on_alike(trainer, go_on_and_save(1), tmp_path)


def test_one_is_due_by_time_or_by_frames(tmp_path):
    def due(*overrides):
        iterate(trainer := make_trainer(*overrides))
        return Checkpointer(CheckpointStore(tmp_path), trainer).due

    assert not due()
    assert due("experiment.checkpoint_seconds=1e-9")
    assert due("experiment.checkpoint_interval=16")
