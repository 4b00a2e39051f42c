"""A loaded policy acts as the trainer's evaluation did."""

import pytest
import torch

from marltui.learner.checkpoints.loader import CPU, opened, policy_for
from marltui.learner.checkpoints.transfer import Saved
from marltui.learner.jobs.evaluation import crossplay, score
from marltui.learner.tensors import take
from marltui.runs.sources import find_source
from tests.learner.support import iterate, make_trainer
from tests.reports.support import checkpointed
from tests.support import NO_IDS, game

SAMPLING = "experiment.evaluation_deterministic_actions=false"
COOLING = [*game("Game"), "algorithm=iql", "algorithm.boltzmann=true", "experiment.max_n_iters=12"]
COOLING += ["experiment.exploration_eps_init=8", "experiment.exploration_eps_end=0.1"]
COOLING += ["experiment.exploration_anneal_frames=null"]
DICO = ["task=vmas/navigation", "model=dico", "model.num_cells=[8]", "model.desired_snd=0.1"]
TIRING = """
from marltui.algorithms import Iql

class Tiring(Iql):
    def build(self):
        super().build()
        self.batches = 0

    def metrics(self):
        self.batches += 1
        return {}

    def choose(self, outputs, view, acting):
        action, _ = super().choose(outputs, view, acting)
        tired = self.batches == 3 and self.updates > 0
        return {k: x * 0 + tired for k, x in action.items()}, None
"""


@torch.no_grad()
def actions_of(group, view):
    torch.manual_seed(0)
    view = take(view, [0] * 500)
    return group.act(view, torch.zeros(*view.alive.shape, 0), "sample")[0].action


@pytest.mark.parametrize(
    "overrides",
    [
        COOLING,
        [*COOLING, "anneal=[{key:experiment.exploration_eps_init,to:0.1,end:40}]"],
        [*DICO, "anneal=[{key:model.desired_snd,to:1.0,end:64}]"],
        [*game("Game"), "algorithm=FOLDER/tiring.py:Tiring"],
    ],
    ids=["temperature", "annealed-temperature", "annealed-diversity", "attributes"],
)
def test_a_checkpoint_acts_as_its_trainer_in_its_own_run_and_in_another(
    overrides, tmp_path, described_in_this_process
):
    (tmp_path / "tiring.py").write_text(TIRING)
    trainer = make_trainer(*(x.replace("FOLDER", str(tmp_path)) for x in overrides))
    iterate(trainer, 3)
    [(name, group)], run = trainer.algorithms.items(), checkpointed("a", trainer)
    expected = actions_of(group, view := trainer.collector.view_of(name))
    with opened(run, None) as loaded:
        torch.testing.assert_close(actions_of(loaded.algorithms[name], view), expected)
    guest = policy_for(group.inputs.env_spec, Saved.read(find_source("a")), "a", CPU)
    torch.testing.assert_close(actions_of(guest, view), expected)


def test_an_earlier_self_keeps_the_temperature_that_it_had():
    falling = "anneal=[{key:experiment.exploration_eps_init,to:4.0,end:32}]"
    pool = ["groups.agent.plays=past", "experiment.pool_size=1", "experiment.pool_interval=32"]
    trainer = make_trainer(*COOLING, falling, *pool)
    iterate(trainer, 4)
    double, _ = trainer.players.in_training["agent"]._substitute
    assert double.exploration.item() == pytest.approx((4 + 0.1) / 2)  # at frame 32 of 64


def test_in_crossplay_each_run_samples_or_not_as_its_own_evaluation_does():
    ways = {"greedy": [SAMPLING.replace("false", "true")], "sampling": [SAMPLING]}
    runs = [
        checkpointed(name, make_trainer(*game("Match"), NO_IDS, *x)) for name, x in ways.items()
    ]
    players = [(run.path, "0001-i0") for run in runs]
    games = crossplay(players, [{"agent": 0}, {"agent": 1}], 50, 0)
    alone = [score(*player, 50, 0)["metrics"]["return/agent"] for player in players]
    assert [sum(each["agent"]) / 50 for each in games] == pytest.approx(alone)
    assert alone[0] == 1 > alone[1]
