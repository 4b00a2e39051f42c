"""One algorithm of each family learns, with nothing set but the task and where it runs."""

from statistics import fmean

import pytest

from marltui.config.composing.compose import compose
from tests.learner.support import iterate, make_trainer, trainer_for

# On navigation a random policy gets about -0.7, and a trained one about 0.9.
HALF_WAY = 0.1


@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac", "qmix"])
def test_on_navigation(algorithm):
    machine = ["experiment.threads=1", "experiment.train_device=cpu"]
    trainer = trainer_for(compose([f"algorithm={algorithm}", "task=vmas/navigation", *machine]))
    returns = []
    while trainer.frames < 90_000 and fmean(returns[-2:] or [0]) < HALF_WAY:
        rows = iterate(trainer, 2)  # a whole episode
        returns.append(rows[-1]["return/agents"])
    assert returns[0] < HALF_WAY <= fmean(returns[-2:])


def test_rates_fall_with_the_root_of_the_frames_and_a_live_change_keeps_that():
    trainer = make_trainer("experiment.lr_decay_start=16", "experiment.critic_lr=0.01")
    algorithm, rows = trainer.algorithms["agent"], iterate(trainer, 5)
    shares = [row.get("anneal/agent/lr_decay") for row in rows]
    assert shares == [None, None, *(pytest.approx(n**-0.5) for n in (2, 3, 4))]
    algorithm.configure(trainer.config.with_experiment(lr=0.004))
    assert [algorithm.policy.lr, algorithm.critic.lr] == pytest.approx([0.002, 0.005])


@pytest.mark.parametrize(
    ("given", "sees_id"),
    [
        (["algorithm=masac"], True),
        (["algorithm=matd3"], True),
        (["algorithm=mappo"], True),
        (["algorithm=iddpg", "model=dico"], False),
    ],
)
def test_who_sees_an_id(given, sees_id):
    trainer = trainer_for(compose([*given, "task=vmas/navigation", "experiment.compile_env=false"]))
    assert ("agent_id" in trainer.algorithms["agents"].spec.observation) == sees_id
