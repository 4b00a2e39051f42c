"""An algorithm of the user's own: what it declares, and what it gets for that."""

import copy
import re
from pathlib import Path

import pytest
import torch

from marltui import algorithms
from marltui.algorithms import OnPolicy
from marltui.config.commands import set_
from marltui.config.composing.compose import amend, compose
from marltui.config.live import live_keys
from marltui.config.sections.algorithms import ALGORITHMS
from marltui.config.sections.declaration import TRAITS
from marltui.errors import UsageError
from marltui.learner.algorithms.factory import algorithm_class
from marltui.learner.algorithms.settings import settings_class
from marltui.learner.jobs.plan import plan
from tests.learner.algorithms.test_games import greedy_return
from tests.learner.support import (
    assert_identical,
    change,
    iterate,
    make_trainer,
    saved_and_loaded,
    share,
)
from tests.support import EXAMPLES, game, marltui

pytestmark = pytest.mark.usefixtures("described_in_this_process")
OWN = Path(__file__).parents[2] / "games" / "algorithms.py"
TD3 = f"algorithm={EXAMPLES}/td3.py:Td3"


def own(name):
    return f"algorithm={OWN}:{name}"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_built_in_class_has_the_traits_and_settings_of_its_spec(name):
    kind, spec = algorithm_class(name), ALGORITHMS[name]
    assert [getattr(spec, x) for x in TRAITS] == [getattr(kind, x) for x in TRAITS]
    assert issubclass(kind, OnPolicy) == spec.on_policy
    assert settings_class(kind) is spec.settings
    assert kind.capturable


def test_happo_has_its_public_name():
    from marltui.algorithms.happo import Happo

    assert Happo is algorithm_class("happo")


@pytest.mark.parametrize("name", ["happo", "mappo_lagrangian"])
def test_a_built_in_algorithm_uses_only_what_a_user_can(name):
    source = Path(algorithm_class(name).train.__code__.co_filename).read_text()
    imported = ", ".join(re.findall(r"from marltui\S* import (.*)", source)).split(", ")
    assert {*imported} <= {*algorithms.__all__, "Happo"}
    assert not re.search(r"self\.(_|gauges|updater)", source)


def test_a_subclass_of_ddpg_keeps_its_methods_on_discrete_actions(tmp_path):
    (file := tmp_path / "marked.py").write_text(
        "from marltui.algorithms import Maddpg\n"
        "class Marked(Maddpg):\n"
        "    def policy_losses(self, batch):\n"
        "        losses = super().policy_losses(batch)\n"
        "        return losses | {'mark': 0 * losses['actor']}\n"
    )
    [row] = iterate(make_trainer(f"algorithm={file}:Marked", *game("Cue")))
    assert row["loss/agent/mark"] == 0 < row["loss/agent/logits"]


def test_a_subclass_has_its_parents_keys_under_its_own_defaults():
    values = compose([own("Keen"), "algorithm.keenness=3"]).algorithm.values
    assert values == compose(["algorithm=mappo"]).algorithm.values | {
        "entropy_coef": 0.25,
        "keenness": 3,
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([own("Keen")], "algorithm.keenness needs a value"),
        ([own("Keen"), "algorithm.keenness=many"], "algorithm.keenness=many should be a valid int"),
        ([own("Reinforce"), "algorithm.bonsu=1"], "Did you mean algorithm.bonus?"),
        ([own("Counting"), "algorithm.lmbda=7"], "algorithm.lmbda=7 should be less than"),
        ([own("Reinforse")], "Did you mean Reinforce?"),
        ([f"algorithm={OWN}"], "should be file.py:Class or module:Class"),
        (["algorithm=nowhere.py:Mine"], "names a file that isn't there"),
        (["algorithm=nowhere:Mine"], "No module named 'nowhere'"),
        ([own("Stranger")], "has to be a subclass of OnPolicy, OffPolicy"),
        ([own("ForeignSettings")], "ReinforceSettings has to be a subclass of PpoSettings"),
        ([own("NoChoice")], "NoChoice needs choose()"),
        ([own("NoPolicy")], "NoPolicy.build() has to add a policy"),
        ([own("StrayWeights")], "StrayWeights.head has weights that nothing trains"),
        ([own("BareAction")], "should return (action, log_prob or None)"),
        ([own("FlatAction")], "action['action'] is ([4, 3, 4], torch.float32). For Box(2)"),
        ([own("BareLoss")], "BareLoss.losses (at algorithms.py, line"),
        ([own("WideLoss")], "should be a tensor of one number, and not shape [8, 1, 3]"),
        ([own("WrongModule")], "trains 'critics', which is no module. Did you mean critic?"),
        ([own("NothingToTrain")], "depends on the modules that its phase trains: policy"),
        ([own("Usurper")], "Usurper can't call a metric 'return'"),
        ([TD3, *game("Cue")], "Td3 takes only continuous actions"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        iterate(make_trainer(*overrides))


def test_plan_finds_a_mistake_in_a_loss():
    with pytest.raises(UsageError, match="should be a tensor of one number"):
        plan(compose([own("WideLoss"), *game("Cue")]).plain())


def test_its_marks_say_when_a_setting_can_change():
    trainer = make_trainer(own("Reinforce"), "algorithm.widths=[2,3]")
    stored = trainer.config.plain()
    assert trainer.algorithms["agent"].settings.widths == (2, 3)
    assert [key for key in live_keys(stored) if key.startswith("algo")] == ["algorithm.bonus"]
    assert amend(stored, ["algorithm.baseline=1"]).algorithm.baseline == 1
    with pytest.raises(UsageError, match="can't change once a run has started"):
        amend(stored, ["algorithm.widths=[9]"], forking=True)
    with pytest.raises(UsageError, match="isn't a setting that can change live"):
        change(trainer, set_("algorithm.baseline=1"))
    with pytest.raises(UsageError, match="should be a valid number"):
        change(trainer, set_("algorithm.bonus=much"))

    change(trainer, set_("algorithm.bonus=2", group="agent"))
    [row] = iterate(trainer)
    assert (row["bonus/agent"], row["bonus/adversary"]) == (2, 0)


def test_one_group_can_have_it_and_a_module_can_hold_it():
    trainer = make_trainer("groups.agent.algorithm=tests.games.algorithms:Reinforce")
    [row] = iterate(trainer)
    assert {"loss/agent/policy", "loss/adversary/critic"} <= row.keys()
    assert "loss/agent/critic" not in row


def test_a_phase_trains_only_its_modules_and_only_when_it_is_due():
    one_update = [
        "experiment.on_policy_minibatch_size=16",
        "experiment.on_policy_n_minibatch_iters=1",
    ]
    trainer = make_trainer(own("Alternating"), *one_update)
    group, moved = trainer.algorithms["agent"], []
    for _ in range(6):
        before = copy.deepcopy(group.policy.weights)
        [row] = iterate(trainer)
        moved.append(not before[0].equal(group.policy.weights[0]))
        assert ("loss/agent/pull" in row) == ("grad_norm/agent/policy" in row) == moved[-1]
        assert all(weight.grad is None for weight in group.critic.weights)
    assert moved == [False, False, True] * 2
    steps = [each.optimizer.state[each.weights[0]]["step"] for each in (group.critic, group.policy)]
    assert steps == [6, 2]


def test_a_target_moves_only_when_its_module_does():
    trainer = make_trainer(TD3, "experiment.off_policy_n_optimizer_steps=1")
    policy, moved = trainer.algorithms["agent"].policy, []
    for _ in range(4):
        before = next(policy.target.parameters()).clone()
        iterate(trainer)
        moved.append(not before.equal(next(policy.target.parameters())))
    assert moved == [False, True, False, True]


def test_its_attributes_are_saved_with_no_code_and_a_rollback_takes_them_back(tmp_path):
    (tmp_path / "0").mkdir()
    unbroken = make_trainer(own("Hoarder"))
    at_start = saved_and_loaded(unbroken, tmp_path / "0")
    first = iterate(unbroken, 2)
    state = saved_and_loaded(unbroken, tmp_path)
    rest = iterate(unbroken, 2)
    assert [row["calls/agent"] for row in first + rest] == [4, 8, 12, 16]
    assert not unbroken.notices

    resumed = make_trainer(own("Hoarder"))
    resumed.load_state_dict(state)
    assert iterate(resumed, 2) == rest
    resumed.load_state_dict(at_start)
    assert iterate(resumed, 2) == first


def test_an_attribute_that_cant_be_saved_is_named_once():
    trainer = make_trainer(own("Forgetful"))
    iterate(trainer, 2)
    [notice] = trainer.notices
    assert notice.startswith("Forgetful.handle is left out of checkpoints")


@pytest.mark.parametrize(
    ("name", "capture", "calls"),
    [
        ("Counting", "auto", 20),
        ("Counting", "true", 20),
        ("Promising", "auto", 9),
        ("HeirOfPromising", "auto", 20),
    ],
)
def test_it_is_captured_only_if_its_own_class_says_that_it_may_be(
    name, capture, calls, monkeypatch
):
    monkeypatch.setattr("marltui.learner.acceleration.install.UPDATES_BEFORE_TAPES", 8)
    trainer = make_trainer(own(name), f"experiment.capture={capture}")
    iterate(trainer, 5)
    assert trainer.algorithms["agent"].calls == calls
    assert any("capturable = True" in x for x in trainer.notices) == (capture == "true")


def test_a_captured_algorithm_follows_its_live_settings(monkeypatch):
    monkeypatch.setattr("marltui.learner.acceleration.install.UPDATES_BEFORE_TAPES", 8)
    histories = []
    for capture in ("true", "false"):
        trainer = make_trainer(f"experiment.capture={capture}")
        iterate(trainer, 3)
        change(trainer, set_("algorithm.entropy_coef=0.5"))
        histories.append([row["loss/agent/entropy"] for row in iterate(trainer, 3)])
    assert histories[0] == pytest.approx(histories[1], rel=1e-4)
    assert all(histories[0])


def test_the_handles_that_it_keeps_follow_a_switch():
    trainer = make_trainer(TD3)
    iterate(trainer)
    td3 = trainer.algorithms["adversary"]
    share(trainer, False)
    change(trainer, set_("algorithm.share_param_critic=false"))
    before = copy.deepcopy(td3.critic.weights[0])
    assert_identical(before[0], before[1])
    [row] = iterate(trainer)
    assert td3.critic.blocks == (0, 1, 2)
    assert not torch.equal(td3.critic.weights[0], before)
    assert row["snd/adversary"] > 0


def test_prioritized_replay_takes_the_errors_that_it_logs():
    trainer = make_trainer(TD3, "experiment.off_policy_use_prioritized_replay_buffer=true")
    iterate(trainer)
    assert len(trainer.algorithms["agent"].replay.state_dict()["priority"].unique()) > 3


def test_the_examples_solve_a_game():
    assert greedy_return([TD3, *game("Cue"), "task.kwargs.actions=box"], 14) > 1.8
    smooth = EXAMPLES / "smooth_mappo.py"
    assert greedy_return([f"algorithm={smooth}:SmoothMappo", *game("Cue")], 8) == 2
    assert len(smooth.read_text().splitlines()) < 40


OVERRIDING = """
from marltui.algorithms import Isac, Mappo

class OwnPolicy:
    def add_stochastic_policy(self):
        self.add_heads()
        self.add_policy(self.heads.n_outputs)

class OwnPpo(OwnPolicy, Mappo): pass

class OwnSac(OwnPolicy, Isac): pass

class NoCritic(Mappo):
    def build(self):
        self.add_stochastic_policy()

class OwnValues(NoCritic):
    def build(self):
        print("building", self.spec.name)
        super().build()
        self.judge = self.add_critic(name="judge")

    def value(self, rows):
        return self.judge(rows.view).squeeze(-1)
"""


@pytest.mark.parametrize("name", ["OwnPpo", "OwnSac", "OwnValues"])
def test_what_the_page_says_can_be_overridden_can(name, tmp_path):
    (file := tmp_path / "overriding.py").write_text(OVERRIDING)
    [row] = iterate(make_trainer(f"algorithm={file}:{name}", *game("Cue")))
    assert row["loss/agent/critic"] > 0


def test_plan_shows_what_the_code_prints_and_the_class_that_lacks_a_critic(tmp_path):
    (file := tmp_path / "overriding.py").write_text(OVERRIDING)
    assert "building agent" in marltui("plan", f"algorithm={file}:OwnValues", *game("Cue")).stderr
    said = marltui("plan", f"algorithm={file}:NoCritic", *game("Cue"), expect=2).stderr
    assert "no attribute 'critic' (in NoCritic, at overriding.py, line 13)" in said
    assert "Traceback" not in said
