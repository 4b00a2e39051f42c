"""In the APIs whose agents all stay, what marltui stores is what the game's own rules give."""

from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError
from marltui.learner.data.collection import Collector
from marltui.learner.data.experience import Decision
from marltui.learner.data.inputs import Inputs
from marltui.learner.data.rehearsal import try_out
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.factory import make_env
from tests.games.roster_games import Rules
from tests.learner.support import iterate, trainer_for
from tests.support import TINY, game

CPU = torch.device("cpu")
FORM = {"actions": [3, 3], "length": 3, "cut": False, "one_reward": True, "masked": 1}
FORMS = st.fixed_dictionaries(
    {
        "actions": st.lists(st.integers(2, 4), min_size=1, max_size=3),
        "length": st.integers(1, 4),
        "cut": st.booleans(),
        "one_reward": st.booleans(),
        "masked": st.integers(0, 4),
    }
)


def roster(name, *overrides, form=FORM, **more):
    family, games = ("gymnasium", "roster")
    if name in ("InSpec", "transformed", "serial", "parallel", "PaysInStep"):
        family, games = "torchrl", "spec"
    given = [f"task={family}/custom", game(name, games)[1], "experiment.parallel_collection=false"]
    config = compose([*TINY, *given, *overrides])
    return config.with_task(kwargs={"form": form, **more}, max_steps=None)


class LastAllowed:
    device, rnn_state_size, info_in_rows = CPU, 0, []

    def __init__(self, spec, config):
        self.spec, self.actions = spec, ActionSpace(spec, CPU)
        self.inputs = Inputs(spec, config, self.actions)

    def act(self, view, rnn_state, acting):
        action = self.actions.allowed(view.action_mask)["action"].cumsum(-1).argmax(-1)
        return Decision({"action": action}, action * 0.0, rnn_state), rnn_state


def check(config):
    """The second env's second episode, which follows a reset."""
    rules = Rules(form := config.task.kwargs["form"])
    with closing(make_env(config, 2, 0, CPU, training=True)) as env:
        [(name, spec)] = env.groups.items()
        collector = Collector(env, {name: LastAllowed(spec, config)})
        rows, grid = collector.collect(2 * form["length"], lambda: None).experience[name]
    for row in grid[1, form["length"] :].tolist():
        actions = [np.flatnonzero(rules.allowed(n))[-1] for n in range(rules.n_agents)]
        assert rows.decision.action["action"][row].tolist() == actions
        rewards, done, cut = rules.advance(actions)
        assert rows.reward[row].tolist() == rewards
        assert rows.live[row].all()
        assert rows.terminated[row].tolist() == [done] * rules.n_agents
        after = rows.view.observation["observation"][row + 1]
        assert after.tolist() == np.stack(rules.get_obs()).tolist()
        assert rows.view.state["state"][row + 1, 0].tolist() == rules.get_state().tolist()
    assert done or cut


@pytest.mark.parametrize("name", ["Tuples", "roster/Tuples-v0", "Smac"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(form=FORMS)
def test_tuples_and_smacs_api(name, form):
    check(roster(name, form=form | {"one_reward": form["one_reward"] or name == "Smac"}))


@pytest.mark.parametrize("name", ["InSpec", "transformed", "serial"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(form=FORMS, one_hot=st.booleans(), flat_reward=st.booleans())
def test_torchrl_with_masks_on_its_specs(name, form, one_hot, flat_reward):
    flat_reward &= name != "serial"  # on which TorchRL's own rollout fails
    check(config := roster(name, form=form, one_hot=one_hot, flat_reward=flat_reward))
    assert try_out(config.with_experiment(envs_per_process=99)) == []


def test_torchrl_in_the_users_workers_and_in_marltuis():
    check(roster("parallel"))
    check(roster("transformed", "experiment.parallel_collection=true"))


def test_an_env_that_plays_otherwise_in_its_librarys_rollout_is_refused():
    with pytest.raises(MarltuiError, match=r"own rollout\(\).*In step 1, crew_0's reward differs"):
        try_out(roster("PaysInStep"))


@pytest.mark.parametrize(
    ("name", "words"), [("OneInAProcess", "disturb each other"), ("OnlyOne", "already active")]
)
def test_a_simulator_that_allows_one_copy_is_named(name, words):
    with pytest.raises(MarltuiError, match=f"{words}.*experiment.envs_per_process=1"):
        try_out(roster(name))
    assert try_out(roster(name, "experiment.envs_per_process=1")) == []


def test_with_one_env_in_each_process_it_trains_and_evaluates():
    given = ["experiment.evaluation=true", "experiment.evaluation_interval=1"]
    config = roster("OneInAProcess", "experiment.envs_per_process=1", *given)
    with closing(trainer_for(config)) as trainer:
        for row in iterate(trainer, 2):
            assert row["episode_length"] == row["eval_episode_length"] == 3
            assert row["final_info/agents/battle_won"] == 1


@pytest.mark.parametrize("seeded", [False, True])
def test_a_generator_in_common_is_no_shared_simulator(seeded):
    assert try_out(roster("Noisy", seeded=seeded)) == []


def test_a_list_in_info_is_dealt_out_to_the_agents():
    with closing(trainer_for(roster("Tuples", form=FORM | {"one_reward": False}))) as trainer:
        [row] = iterate(trainer)
    assert row["info/agents/paid"] == pytest.approx(row["reward/agents/mean"])


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("gymnasium:CartPole-v1", "have to be Tuples"),
        ("gymnasium:CartPool-v1", "task.env is wrong"),
        ("builtins:dict", "gave a dict, not an env"),
    ],
)
def test_what_is_no_tuple_env_is_named(reference, words):
    with pytest.raises(MarltuiError, match=words):
        try_out(compose(["task=gymnasium/custom", f"task.env={reference}"]))


def test_benchmarls_smacv2_config_is_told_what_there_is(tmp_path):
    (tmp_path / "task" / "smacv2").mkdir(parents=True)
    (tmp_path / "task" / "smacv2" / "duel.yaml").write_text("map_name: tiny\n")
    (tmp_path / "config.yaml").write_text("defaults:\n  - task: ???\n")
    with pytest.raises(MarltuiError, match="SMACv2 needs StarCraft II"):
        compose(["task=smacv2/duel"], tmp_path / "config.yaml")
