import pytest

from marltui.errors import MarltuiError
from marltui.runs.checkpoints import CheckpointStore


def add(store, iteration, reason="interval", write=lambda folder: (folder / "data").touch()):
    return store.add(write, iteration=iteration, frames=0, reason=reason, metrics_segment=0)


def test_a_checkpoint_appears_whole_or_not_at_all(tmp_path):
    store = CheckpointStore(tmp_path)
    first = add(store, 1)

    def fail_halfway(folder):
        (folder / "data").write_text("half")
        assert [saved.id for saved in store.saved()] == [first]
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        add(store, 2, write=fail_halfway)
    assert [path.name for path in tmp_path.iterdir()] == [first]


def test_pruning_keeps_the_newest_and_the_manual_ones(tmp_path):
    store = CheckpointStore(tmp_path)
    for iteration, reason in [(1, "interval"), (2, "manual"), (9, "interval"), (10, "finish")]:
        add(store, iteration, reason)
    store.prune(keep=2)
    assert [saved.id for saved in store.saved()] == ["0002-i2", "0003-i9", "0004-i10"]


def test_a_damaged_newest_checkpoint_is_not_passed_over_in_silence(tmp_path):
    store = CheckpointStore(tmp_path)
    add(store, 1)
    (tmp_path / add(store, 2) / "checkpoint.json").write_text("{")
    with pytest.raises(MarltuiError, match="0002-i2 is damaged"):
        store.newest()
