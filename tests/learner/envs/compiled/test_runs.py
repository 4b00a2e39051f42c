"""Training on compiled envs: captures, resumes, the cache and what the user is told."""

import shutil

import pytest
import torch

import marltui
from marltui.config.compose import compose
from marltui.config.validation import validate
from marltui.learner.acceleration import rollout
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.optim.non_finite import NonFiniteError
from tests.learner.envs.compiled.test_scenarios import GAMES, own
from tests.learner.support import collect, iterate, make_trainer, saved_and_loaded
from tests.support import TINY
from tests.support import marltui as command_line

LONG = [
    "experiment.on_policy_collected_frames_per_batch=160",
    "experiment.on_policy_minibatch_size=80",
]
ENDS_EARLY = [*own("Veteran"), "task.kwargs.finish=0.08", *LONG]


def trainer_on(*overrides):
    trainer = make_trainer(*overrides)
    trainer.collector.env.max_steps = 25
    return trainer


WARMING_UP = [
    "algorithm=iddpg",
    "experiment.off_policy_collected_frames_per_batch=160",
    "experiment.off_policy_init_random_frames=160",
    "experiment.exploration_anneal_frames=480",
]


@pytest.mark.parametrize("more", [[], WARMING_UP], ids=["on-policy", "off-policy"])
def test_a_captured_rollout_gives_what_single_steps_give(more):
    captured, direct = (
        iterate(t := trainer_on(*ENDS_EARLY, *more, f"experiment.capture={x}"), 3)
        for x in (True, False)
    )
    assert captured == direct
    assert max(row["episodes"] for row in captured) > 8
    assert not isinstance(t.collector, rollout.UnattendedCollector)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_steps_that_are_sent_ahead_make_whole_episodes(device, monkeypatch):
    monkeypatch.setitem(rollout.STEPS_AHEAD, "cpu", 32)
    placed = [f"experiment.{role}_device={device}" for role in ("train", "sampling")]
    trainer = trainer_on(*ENDS_EARLY, *placed, "experiment.compile_env=true")
    batch = collect(trainer, 200)
    assert any(trainer.collector.run_step.captures.values())
    rows, grid = batch.experience["agents"]
    before, after = (rows.view.observation["observation"][at] for at in (grid, grid + 1))
    velocity = 0.75 * before[..., 2:] + 0.1 * rows.decision.action["action"][grid]
    torch.testing.assert_close(after, torch.cat([before[..., :2] + 0.1 * velocity, velocity], -1))
    assert batch.tally.info["agents"]["age"][0, :, 0].tolist() == list(range(1, 201))
    assert batch.tally.over.equal((after[..., 0, 0] > 0.08) | (batch.tally.length == 25))
    assert not before[:, 1:][batch.tally.over[:, :-1]][..., 2:].any()


def test_a_nan_in_a_captured_rollout_is_named():
    trainer = trainer_on(*ENDS_EARLY)
    collect(trainer, 40)

    def poison():
        if trainer.collector.env.unattended_kind():
            trainer.algorithms["agents"].policy.weights[-1].data.fill_(torch.nan)

    with pytest.raises(NonFiniteError, match="in the logits of agent_0, agent_1"):
        trainer.collector.collect(10, poison)


@pytest.mark.parametrize(
    "overrides", [ENDS_EARLY, [*own("Noisy"), "task.kwargs.finish=0.08", *LONG]]
)
def test_a_resumed_run_is_the_unbroken_one(overrides, tmp_path):
    iterate(unbroken := trainer_on(*overrides), 2)
    state = saved_and_loaded(unbroken, tmp_path)
    expected = iterate(unbroken, 2)
    (resumed := trainer_on(*overrides)).load_state_dict(state)
    assert iterate(resumed, 2) == expected


@pytest.mark.parametrize(
    ("overrides", "is_compiled"),
    [
        ([], True),
        (["experiment.compile_env=false"], False),
        (["experiment.collect_with_grad=true"], False),
    ],
)
def test_which_runs_are_compiled(overrides, is_compiled):
    assert isinstance(make_trainer(*overrides).collector.env, CompiledVmasEnvs) == is_compiled


def test_a_run_from_before_kernels_goes_on_without_one():
    stored = compose().plain()
    del stored["experiment"]["compile_env"]
    assert not validate(stored).compiles_env


def test_a_sweep_compiles_once_and_an_edit_compiles_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("MARLTUI_CACHE", str(tmp_path / "cache"))
    file = shutil.copy(GAMES, tmp_path / "walk.py")
    common = [*TINY, "task=vmas/custom", f"task.env={file}:Walk", "experiment.max_n_iters=2"]
    for run in marltui.sweep(*common, "seed=1,2", "experiment.lr=0.01"):
        assert run.wait()["state"] == "finished"
    assert len(list(tmp_path.glob("cache/kernels/*.json"))) == 1

    file.write_text(file.read_text().replace("* WAGE +", "* 0 + 2 +"))
    done = command_line("launch", *common, "--name", "edited", "--wait")
    assert "edited is compiling the simulator." in done.stderr
    assert marltui.Run("edited").metrics()[-1]["return/agents"] == 8
