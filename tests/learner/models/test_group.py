"""Models that see their whole group."""

from contextlib import closing

import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.learner.checkpoints.transfer import SavedGroup, take_weights
from marltui.learner.data.evaluation import evaluate
from marltui.learner.envs.spec import AgentSpec, Choice, make_groups
from marltui.learner.models.mixing import refuse_mixing
from tests.learner.combinations import GAMES, make
from tests.learner.support import assert_identical, iterate, make_trainer, steps_of, trainer_for
from tests.support import EXAMPLES, game

MESSAGES = f"{EXAMPLES}/messages.py:Messages"


@pytest.mark.parametrize("algorithm", ["mappo", "iql"])
@pytest.mark.parametrize("model", ["attention", MESSAGES, "mlp"], ids=lambda x: x[-9:])
def test_only_agents_that_talk_can_act_on_what_another_sees(algorithm, model):
    sizes = ["collected_frames_per_batch=300", "n_envs_per_worker=10"]
    given = [f"experiment.{kind}_policy_{x}" for kind in ("on", "off") for x in sizes]
    given += [
        "experiment.on_policy_minibatch_size=50",
        "experiment.off_policy_n_optimizer_steps=12",
    ]
    given += ["experiment.threads=1", "experiment.evaluation_deterministic_actions=true"]
    task = ["task=pettingzoo/custom", game("Whisper", "talking")[1], f"algorithm={algorithm}"]
    with closing(trainer_for(compose([*task, f"model={model}", *given]))) as trainer:
        iterate(trainer, 10)
        played = evaluate(trainer.config, trainer.algorithms, 200, 0, torch.device("cpu"))
    earned = played.metrics()["return/agent"]
    assert earned == (pytest.approx(0.25, abs=0.08) if model == "mlp" else 1)


def test_the_example_is_under_30_lines():
    assert len((EXAMPLES / "messages.py").read_text().splitlines()) < 30


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("model", ["attention", "own-group"])
def test_only_a_live_agents_observation_moves_the_others(model, shared):
    trainer = make("mappo", model, "discrete", shared)
    view, algorithm = steps_of(trainer, "agent").view, trainer.algorithms["agent"]
    view = view._replace(alive=torch.ones_like(view.alive))
    changed = {key: x.clone() for key, x in view.observation.items()}
    for entry in changed.values():
        entry[:, :, 0] += 3
    dead = view.alive.clone()
    dead[:, :, 0] = False
    for network in (algorithm.policy.network, algorithm.critic.network):
        before, after = (network(view._replace(observation=x)) for x in (view.observation, changed))
        assert not before[:, :, 1:].equal(after[:, :, 1:])
        without = (view._replace(observation=x, alive=dead) for x in (view.observation, changed))
        assert_identical(*map(network, without))


@pytest.mark.parametrize("shared", [True, False])
def test_a_recurrent_one_trains_on_the_memory_that_it_acted_with(shared):
    trainer = make("ippo", "own-group", "discrete", shared)
    for row in iterate(trainer, 2):
        assert row["ppo/agent/first_ratio_error"] < 1e-5
    assert trainer.algorithms["agent"].recent.decision.rnn_state.any()


def test_attention_carries_every_layer_to_a_larger_team():
    given = ["task=vmas/navigation", "model=attention", "critic_model=attention"]
    small, large = (
        make_trainer(*given, f"task.n_agents={n}", "experiment.compile_env=false").algorithms[
            "agents"
        ]
        for n in (2, 5)
    )
    taken, fresh = take_weights(large, SavedGroup("agents", small.spec.agents, small.state_dict()))
    assert not fresh
    assert {name.partition(".")[0] for name in taken} == {"policy", "critic"}


def test_a_model_that_gives_the_wrong_shape_or_mixes_envs_is_named():
    task = ["task=pettingzoo/custom", game("Whisper", "talking")[1]]
    with pytest.raises(UsageError, match=r"returned \(1, 4\), and should return \(1, 2, 4\)"):
        make_trainer(*task, f"model={GAMES}/group_models.py:Pooled")
    trainer = make_trainer(*task, f"model={GAMES}/group_models.py:AcrossTheBatch")
    with pytest.raises(UsageError, match="The agents are the second dimension"):
        refuse_mixing(trainer.algorithms["agent"].networks, trainer.randomness)
    for model in (MESSAGES, f"{GAMES}/group_models.py:Remembering"):
        trainer = make_trainer(*task, f"model={model}")
        refuse_mixing(trainer.algorithms["agent"].networks, trainer.randomness)


def groups_under(group_map):
    names = ["red_0", "red_1", "blue_0", "odd[0]"]
    agents = dict.fromkeys(names, AgentSpec({"observation": (1,)}, {"action": Choice(2)}))
    chosen = compose([f"task.group_map={group_map}"]).task.group_map
    return {k: list(x.agents) for k, x in make_groups(agents, chosen, {}, {}, {}).items()}


def test_a_group_map_takes_patterns_and_torchrls_rules():
    assert groups_under("{red:[red_*],rest:[*]}") == {
        "red": ["red_0", "red_1"],
        "rest": ["blue_0", "odd[0]"],
    }
    assert groups_under("{most:[*],lead:[red_1,'odd[0]']}") == {
        "most": ["red_0", "blue_0"],
        "lead": ["red_1", "odd[0]"],
    }
    assert groups_under("ALL_IN_ONE_GROUP") == {"agents": ["red_0", "red_1", "blue_0", "odd[0]"]}
    assert [*groups_under("one_group_per_agent")] == ["red_0", "red_1", "blue_0", "odd_0_"]


@pytest.mark.parametrize(
    ("group_map", "words"),
    [
        ("{a:[gren_*],b:[*]}", r"unknown agent 'gren_\*'"),
        ("{a:[red_*]}", "leaves out blue_0"),
        ("all_in_one", "all_in_one_group"),
    ],
)
def test_a_group_map_that_does_not_fit_is_named(group_map, words):
    with pytest.raises(UsageError, match=words):
        groups_under(group_map)
