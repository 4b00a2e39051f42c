import numpy as np
import pytest
import torch

from marltui.errors import MarltuiError
from marltui.learner.checkpoints.serialization import TENSORS, load_state, save_state


def test_a_nested_state_comes_back_as_it_was(tmp_path):
    twice = torch.arange(6.0).view(2, 3).T
    plain = {"pairs": {0: (1, [None, "a"])}, "$odd": float("inf")}
    save_state({"plain": plain, "a": twice, "b": [twice], "array": np.uint32([7])}, tmp_path)
    state = load_state(tmp_path)
    assert state["plain"] == plain
    assert torch.equal(state["a"], twice)
    assert state["b"][0] is state["a"]
    assert (state["array"].dtype, state["array"].tolist()) == (np.uint32, [7])


def test_a_damaged_checkpoint_is_named(tmp_path):
    save_state({"a": torch.ones(100)}, tmp_path)
    (tmp_path / TENSORS).write_bytes((tmp_path / TENSORS).read_bytes()[:-10])
    with pytest.raises(MarltuiError, match="is damaged"):
        load_state(tmp_path)
