"""What the networks take and train on, beside what the env gave."""

import math

import pytest
import torch

from marltui.errors import UsageError
from marltui.learner.data.inputs import Inputs
from tests.learner.support import collect, iterate, make_trainer, share, steps_of
from tests.support import EXAMPLES, NO_IDS, game

PAST = ["experiment.frame_stack=3", "experiment.observe_last_action=true"]


def test_an_agent_is_shown_its_id_and_its_own_episodes_past():
    trainer = make_trainer(*game("Count"), *PAST, "experiment.observe_agent_id=true")
    rows, _ = collect(trainer, 5).experience["agent"]
    seen = {name: entry[:7] for name, entry in rows.view.observation.items()}
    # Four steps and their last view, then one step of the next episode and its last view.
    assert seen["observation"][:, 0, 0].tolist() == [1, 2, 3, 4, 5, 1, 2]
    earlier = [[0, 0], [1, 0], [2, 1], [3, 2], [4, 3], [0, 0], [1, 0]]
    assert seen["previous.observation"][:, 1].tolist() == earlier
    assert seen["agent_id"].equal(torch.eye(2).expand(7, 2, 2))
    taken = torch.eye(2)[rows.decision.action["action"][:7]]
    assert seen["last_action"][[1, 2, 3, 4, 6]].equal(taken[[0, 1, 2, 3, 5]])
    assert not seen["last_action"][[0, 5]].any()


def test_a_captured_rollout_shows_the_same():
    def trained(capture):
        overrides = ["experiment.on_policy_collected_frames_per_batch=64", *PAST]
        return iterate(make_trainer(*overrides, f"experiment.capture={capture}"), 2)

    assert trained(True) == trained(False)


def test_an_entry_of_the_envs_own_is_never_replaced():
    trainer = make_trainer(*game("Count"), "experiment.observe_agent_id=true")
    group = trainer.algorithms["agent"]
    with pytest.raises(UsageError, match="Group agent observes agent_id already"):
        Inputs(group.spec, trainer.config, group.actions)


@pytest.mark.parametrize(
    ("options", "first_step"),
    [
        ([], [1, 10]),
        (["team_reward"], [11, 11]),
        (["normalize_rewards"], [x / math.sqrt(7.5 * 101 / 2) for x in (1, 10)]),
        (["team_reward", "normalize_rewards"], [1 / math.sqrt(7.5)] * 2),
    ],
)
@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_the_rewards_that_a_loss_sees(algorithm, options, first_step):
    overrides = [f"experiment.{x}={x in options}" for x in ("team_reward", "normalize_rewards")]
    trainer = make_trainer(f"algorithm={algorithm}", *game("Count"), *overrides)
    batches = []
    trainer.algorithms["agent"].more_losses.append(lambda batch: batches.append(batch.now) or {})
    [row] = iterate(trainer)
    assert (row["return/agent/agent_0"], row["team_return"]) == (10, 110)
    for now in batches:
        steps = now.view.observation["observation"][..., 0]
        torch.testing.assert_close(now.reward, steps * torch.tensor(first_step))


def test_observations_are_standardised_by_all_that_was_seen():
    trainer = make_trainer(*game("Count"), NO_IDS, "experiment.normalize_observations=true")
    rows = iterate(trainer, 2)
    assert [row["ppo/agent/first_ratio_error"] for row in rows] == pytest.approx([0, 0], abs=1e-6)
    for network in trainer.algorithms["agent"].networks:
        given = {"observation": torch.tensor([[2.5], [4.0], [900.0]])}
        standardised = network.normaliser(given)["observation"].flatten().tolist()
        assert standardised == pytest.approx([0, 1.5 / math.sqrt(1.25), 10], abs=1e-3)


def test_the_statistics_stay_the_groups_through_a_split_and_a_merge():
    trainer = make_trainer("experiment.normalize_observations=true")
    iterate(trainer)
    policy, view = trainer.algorithms["adversary"].policy, steps_of(trainer, "adversary").view
    before = policy(view)
    share(trainer, False)
    torch.testing.assert_close(policy(view), before)
    assert "unchanged" in share(trainer, True).outcome


def test_by_default_only_the_users_own_model_gets_observations_as_they_are():
    own = f"model={EXAMPLES}/beacons.py:Looker"
    trainer = make_trainer("task=pettingzoo/custom", f"task.env={EXAMPLES}/beacons.py:Beacons", own)
    [algorithm] = trainer.algorithms.values()
    assert not algorithm.policy.network.normaliser.moments
    assert algorithm.critic.network.normaliser.moments
