import pytest
import torch

from marltui.learner.data.replay import Replay
from marltui.learner.tensors import leaves
from tests.learner.support import collect, make_trainer
from tests.support import EXAMPLES, game


def replay_of(trainer, storage="cpu"):
    return Replay(trainer.experiment, torch.device("cpu") if storage == "cpu" else storage)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_ring_that_has_wrapped_still_pairs_each_step_with_its_next_view(on_disk, tmp_path):
    trainer = make_trainer(
        "algorithm=isac", *game("Ladder", "torchrl"), "experiment.off_policy_memory_size=40"
    )
    replay = replay_of(trainer, tmp_path if on_disk else "cpu")
    for number in range(7):
        rows = collect(trainer).experience["team"].rows
        replay.add(rows._replace(reward=rows.reward * 0 + number))
    rows = replay.sample_at(*replay.draw(500), length=2).rows
    time = rows.view.observation["observation"][:, :, 0, 1]
    stepped = rows.is_step[:, :-1]
    assert stepped[:, 0].all()
    assert (time.diff()[stepped] == 1).all()
    assert not stepped[time[:, :-1] == 3].any()
    assert rows.reward[:, 0].unique().tolist() == [4, 5, 6]
    assert (replay.rows.reward.untyped_storage().filename is not None) == on_disk


def test_priorities_set_the_odds_and_importance_undoes_them():
    trainer = make_trainer(
        "algorithm=iql",
        "experiment.off_policy_use_prioritized_replay_buffer=true",
        "experiment.off_policy_prb_alpha=0.5",
        "experiment.off_policy_prb_beta=1",
    )
    rows, grid = collect(trainer).experience["agent"]
    replay, steps = replay_of(trainer), grid.flatten()
    replay.add(rows)
    errors = torch.where(steps == 0, 225.0, 1.0)  # 15 to each of the others' 1
    replay.prioritise(steps, [errors[:, None, None]])
    starts, importance = replay.draw(4000)
    assert (starts == 0).float().mean().item() == pytest.approx(0.5, abs=0.03)
    torch.testing.assert_close(importance, torch.where(starts == 0, 1 / 15, 1.0))


def test_each_pixel_group_stores_only_its_own_images_once_and_as_bytes():
    trainer = make_trainer(
        "algorithm=iql",
        "task=pettingzoo/custom",
        f"task.env={EXAMPLES}/beacons.py:Beacons",
        "task.group_map={one:[agent_0],three:[agent_1,agent_2,agent_3]}",
    )
    batch = collect(trainer, steps=5)
    for name, n_agents in (("one", 1), ("three", 3)):
        replay = replay_of(trainer)
        replay.add(batch.experience[name].rows)
        [images] = [column for column in leaves(replay.rows) if column.ndim == 5]
        # 20 frames, and the last view of each of 4 episodes.
        assert (images.shape, images.dtype) == ((24, n_agents, 12, 12, 3), torch.uint8)
        sampled = replay.sample_at(*replay.draw(8), length=1).rows.view.observation["observation"]
        assert sampled.shape == (8, 2, n_agents, 12, 12, 3)
