"""A model that mixes the rows of its batch is refused, and no other is."""

import copy
from pathlib import Path

import pytest

from marltui.client.create import Draft, publish, write_files
from marltui.config.commands import Set
from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.learner.jobs.evaluation import score
from marltui.learner.jobs.plan import plan, sizes_for
from marltui.learner.models.mixing import refuse_mixing
from marltui.runs.control.lifecycle import Lifecycle, Training
from marltui.runs.home import make_run_folder
from tests.games import models
from tests.learner.support import assert_identical, iterate, make_trainer, train_in_process
from tests.support import SMALL_BATCHES, game

FILE = Path(models.__file__)
THREE = [*game("Everything"), "algorithm=ippo"]
WORDS = "A model is written for one agent"


def own(kind, section="model"):
    return [f"{section}={FILE}:Rowwise", f"{section}.kwargs.kind={kind}"]


def check(trainer):
    networks = [x for group in trainer.algorithms.values() for x in group.networks]
    refuse_mixing(networks, trainer.randomness)


@pytest.mark.parametrize("kind", models.MIXING)
def test_mixing_is_found_behind_layers_that_start_at_zero(kind):
    with pytest.raises(UsageError, match=f"Rowwise mixes the rows.*{WORDS}"):
        check(make_trainer(*THREE, *own(kind)))


@pytest.mark.parametrize("kind", models.HARMLESS)
def test_other_models_pass_and_train_as_if_unchecked(kind):
    def trained(checked):
        trainer = make_trainer(*THREE, *own(kind), *own(kind, "critic_model"))
        if checked:
            check(trainer)
        rows = iterate(trainer)
        return rows, copy.deepcopy(trainer.algorithms["agent"].state_dict()["modules"])

    assert_identical(trained(True), trained(False))


@pytest.mark.parametrize(
    "overrides",
    [
        own("attention"),
        [*own("attention", "critic_model"), "algorithm=masac"],
        [*own("lstm", "groups.agent.model"), "experiment.share_policy_params=false"],
    ],
)
def test_a_plan_and_a_sweep_refuse_it(overrides):
    values = compose([*SMALL_BATCHES, *THREE, *overrides]).plain()
    with pytest.raises(UsageError, match=WORDS):
        plan(values)
    assert WORDS in sizes_for([values])["fault"]


def test_a_launch_refuses_it_and_a_run_that_has_trained_goes_on(monkeypatch):
    draft = Draft(compose([*SMALL_BATCHES, *THREE, *own("attention"), "experiment.max_n_iters=1"]))
    write_files(run := make_run_folder("old"), draft)
    run.write_lifecycle(Lifecycle(Training()))
    publish(run, draft)
    with pytest.raises(UsageError, match=WORDS):
        train_in_process(run)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("marltui.learner.runtime.loop.refuse_mixing", lambda *_: None)
        train_in_process(run)
    run.mailbox.send(Set(values={"experiment.max_n_iters": 2}))
    assert run.progress().iteration == 1
    train_in_process(run)
    assert run.progress().iteration == 2
    assert score(str(run.path), run.checkpoints.newest().id, 2, 0)["metrics"]["episode_length"] == 4
