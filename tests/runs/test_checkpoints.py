import hashlib
import math

import pytest

from marltui.errors import MarltuiError
from marltui.runs.state.checkpoints import CheckpointStore, Score, best_of


def add(store, iteration, reason="interval", write=None, **returns):
    def usual(folder):
        (folder / "data").write_text("weights")

    about = {"iteration": iteration, "frames": 0, "reason": reason, "metrics_segment": 0}
    return store.add(write or usual, returns=returns, **about)


def test_a_checkpoint_appears_whole_or_not_at_all(tmp_path):
    store = CheckpointStore(tmp_path)
    first = add(store, 1)
    assert store.newest().checksums == {"data": hashlib.sha256(b"weights").hexdigest()}

    def fail_halfway(folder):
        (folder / "data").write_text("half")
        assert [saved.id for saved in store.saved()] == [first]
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        add(store, 2, write=fail_halfway)
    assert [path.name for path in tmp_path.iterdir()] == [first]


def test_pruning_keeps_the_newest_the_manual_ones_and_each_groups_best(tmp_path):
    store = CheckpointStore(tmp_path)
    add(store, 1, red=0, blue=9)
    add(store, 2, "manual", red=1, blue=0)
    add(store, 3, red=5, blue=0)
    add(store, 4, red=2, blue=2)
    add(store, 5, "finish", red=3, blue=3)
    store.prune(keep=1)
    assert [saved.iteration for saved in store.saved()] == [1, 2, 3, 5]
    assert best_of(store.saved()) == {"red": "0003-i3", "blue": "0001-i1"}


@pytest.mark.parametrize("file", ["checkpoint.json", "data"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(tmp_path, file):
    store = CheckpointStore(tmp_path)
    first, damaged = add(store, 1), tmp_path / add(store, 2) / file
    damaged.write_text("weighty")
    whole, passed_over = store.newest_whole()
    assert (whole.id, passed_over) == (first, [damaged])

    store.set_aside(damaged)
    assert add(store, 2) == "0003-i2"
    for saved in store.saved():
        (saved.path / "data").unlink()
    with pytest.raises(MarltuiError, match="0003-i2/data is damaged, and there is no whole"):
        store.newest_whole()


@pytest.mark.parametrize(("mode", "best"), [("min", "0002-i2"), ("max", "0003-i3")])
def test_a_score_takes_the_place_of_the_returns(tmp_path, mode, best):
    store = CheckpointStore(tmp_path)
    scores = [
        ("other", 0),
        ("crashes", 1),
        ("crashes", 4),
        ("crashes", math.nan),
        ("crashes", None),
    ]
    for iteration, (key, value) in enumerate(scores, 1):
        about = {
            "frames": 0,
            "reason": "interval",
            "metrics_segment": 0,
            "returns": {"red": -iteration},
        }
        store.add(
            lambda folder: {},
            iteration=iteration,
            score=Score(key=key, mode=mode, value=value),
            **about,
        )
    store.prune(keep=1)
    assert best_of(store.saved()) == {"crashes": best}
    assert [saved.id for saved in store.saved()] == ["0001-i1", best, "0005-i5"]
