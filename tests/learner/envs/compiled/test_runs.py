"""Training on compiled envs: captures, resumes, the cache and what the user is told."""

import shutil
from statistics import fmean

import pytest
import torch

import marltui
from marltui.learner.acceleration import install, rollout
from marltui.learner.envs.compiled import sampling
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.optim.non_finite import NonFiniteError
from tests.learner.envs.compiled.support import BRIEF, GAMES, own
from tests.learner.support import collect, iterate, make_trainer, saved_and_loaded
from tests.support import marltui as command_line
from tests.support import marltui_json

LONG = [
    "experiment.on_policy_collected_frames_per_batch=160",
    "experiment.on_policy_minibatch_size=80",
]
ENDS_EARLY = [*own("Veteran"), "task.kwargs.finish=0.08", *LONG]


@pytest.fixture(autouse=True)
def short_opening(monkeypatch):
    """Or every step of these small runs would be audited, and none captured."""
    monkeypatch.setattr(sampling, "OPENING_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(install, "UPDATES_BEFORE_TAPES", 1)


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
    torch.testing.assert_close(captured, direct, rtol=1e-3, atol=1e-4)
    assert max(row["episodes"] for row in captured) > 8
    assert not isinstance(t.collector, rollout.OnDeviceCollector)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_steps_that_are_sent_ahead_make_whole_episodes(device, monkeypatch):
    monkeypatch.setattr(install, "UPDATES_BEFORE_TAPES", -1)
    placed = [f"experiment.{role}_device={device}" for role in ("train", "sampling")]
    trainer = trainer_on(*ENDS_EARLY, *placed)
    batch = collect(trainer, 200)
    assert any(trainer.collector.run_step.captures.values())
    rows, grid = batch.experience["agents"]
    before, after = (rows.view.observation["observation"][at] for at in (grid, grid + 1))
    velocity = 0.75 * before[..., 2:] + 0.1 * rows.decision.action["action"][grid]
    torch.testing.assert_close(after, torch.cat([before[..., :2] + 0.1 * velocity, velocity], -1))
    steps, times = batch.episodes.steps, batch.episodes.times
    assert steps.info["agents"]["age"][..., 0].equal(times + 1.0)
    assert batch.episodes.info_metrics()["info/agents/age"] == 100.5
    over = torch.zeros(grid.shape, dtype=torch.bool).scatter(1, times, steps.over)
    timed_out = torch.zeros_like(over).scatter(1, times, steps.length == 25)
    assert over.equal((after[..., 0, 0].cpu() > 0.08) | timed_out)
    assert not before.cpu()[:, 1:][over[:, :-1]][..., 2:].any()


def test_a_nan_in_a_captured_rollout_is_named():
    trainer = trainer_on(*ENDS_EARLY)
    collect(trainer, 40)

    def poison():
        if trainer.collector._time > 2:
            trainer.algorithms["agents"].policy.weights[-1].data.fill_(torch.nan)

    with pytest.raises(NonFiniteError, match="in the logits of agent_0, agent_1"):
        trainer.collector.collect(10, poison)


@pytest.mark.parametrize(
    "overrides",
    [
        ENDS_EARLY,
        [*own("Noisy"), "task.kwargs.finish=0.08", *LONG],
        [*own("TargetIsAView"), "task.kwargs.finish=0.08", *LONG],
        [*own("TargetIsAView"), "experiment.compile_env=false", *LONG],
    ],
    ids=["early", "noisy", "views", "views in VMAS"],
)
def test_a_resumed_run_is_the_unbroken_one(overrides, tmp_path):
    iterate(unbroken := trainer_on(*overrides), 2)
    state = saved_and_loaded(unbroken, tmp_path)
    expected = iterate(unbroken, 4)
    (resumed := trainer_on(*overrides)).load_state_dict(state)
    assert iterate(resumed, 4) == expected
    assert resumed.simulator == unbroken.simulator


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ([], None),
        (["experiment.compile_env=false"], "experiment.compile_env is false"),
        (["experiment.collect_with_grad=true"], "needs gradients"),
        (own("Numpy"), "leave torch"),
        (["task=lbf/foraging"], "only VMAS"),
    ],
)
def test_which_runs_are_compiled(overrides, reason):
    simulator = (trainer := make_trainer(*overrides)).simulator
    assert isinstance(trainer.collector.env, CompiledVmasEnvs) == simulator.compiled == (not reason)
    assert reason in simulator.reason if reason else simulator.reason is None


def test_a_sweep_compiles_once_and_an_edit_compiles_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("MARLTUI_CACHE", str(tmp_path / "cache"))
    file = shutil.copy(GAMES, tmp_path / "walk.py")
    common = [*BRIEF, "task=vmas/custom", f"task.env={file}:Walk", "experiment.max_n_iters=2"]
    for run in marltui.sweep(*common, "seed=1,2", "experiment.lr=0.01"):
        assert run.wait()["state"] == "finished"
    assert len(list(tmp_path.glob("cache/kernels/*.bin"))) == 2  # a step, and what follows a reset

    file.write_text(file.read_text().replace("* WAGE +", "* 0 + 2 +"))
    done = command_line("launch", *common, "--name", "edited", "--wait")
    assert "The simulator is compiled." in done.stderr
    assert marltui.Run("edited").metrics()[-1]["return/agents"] == 8


def returns_of(name, *overrides, iterations):
    """With episodes of 10 steps."""
    trainer = make_trainer(*own(name), *LONG, *overrides)
    trainer.collector.env.max_steps = 10
    return [row["return/agents"] for row in iterate(trainer, iterations)], trainer.simulator


def test_a_view_follows_the_tensor_that_it_is_a_view_of():
    returns, simulator = returns_of("TargetIsAView", iterations=3)
    assert (returns, simulator.compiled) == ([10, 10, 10], True)


def test_what_a_reset_only_sometimes_redraws_is_sometimes_redrawn():
    returns, simulator = returns_of("RarelyRestocked", iterations=20)
    assert (fmean(returns), simulator.compiled) == (pytest.approx(0.2, abs=0.05), True)


def test_a_bonus_that_depends_on_the_number_of_envs_comes_in_time():
    batch = ["on_policy_n_envs_per_worker=10", "on_policy_collected_frames_per_batch=600"]
    returns, _ = returns_of("PaysLate", *(f"experiment.{x}" for x in batch), iterations=7)
    assert returns == [0, 0, 0, 0, 0, 10, 10]


def test_navigation_gives_the_rewards_that_vmas_gives_from_the_same_seed():
    given = ["task=vmas/navigation", "task.n_agents=4", "experiment.on_policy_n_envs_per_worker=10"]
    rewards = []
    for compiles in ("auto", "false"):
        trainer = make_trainer(*given, f"experiment.compile_env={compiles}")
        trainer.collector.env.max_steps = 100
        rewards.append(collect(trainer, 500).experience["agents"].rows.reward)
    assert (rewards[1] < -0.5).sum() > 10  # collisions
    torch.testing.assert_close(*rewards, rtol=0, atol=1e-4)


def launched(name, *overrides, expect=0):
    given = [*BRIEF, *own(name), "experiment.max_n_iters=2", *overrides]
    return command_line("launch", *given, "--name", name, "--wait", expect=expect)


def test_a_scenario_that_keeps_what_cannot_be_copied_trains_and_resumes():
    launched("KeepsAFigure")
    (run := marltui.Run("KeepsAFigure")).resume("experiment.max_n_iters=3")
    assert run.wait()["simulator"]["compiled"]
    assert [row["return/agents"] for row in run.metrics()] == [4, 4, 4]


def test_a_scenario_for_one_env_works_with_one_and_is_refused_with_more(tmp_path):
    single = "experiment.on_policy_n_envs_per_worker=1"
    assert single in launched("ForOneEnv", expect=2).stderr
    done = launched("ForOneEnv", single, "experiment.evaluation_interval=16")
    assert done.stderr.count("The simulator isn't compiled") == 1
    assert marltui.Run("ForOneEnv").metrics()[-1]["eval_return/agents"] == 4
    assert marltui_json("eval", "ForOneEnv")["groups"]["agents"]["return"] == 4
    command_line("export", "ForOneEnv", "--out", tmp_path / "policy.pt2")


def test_an_edit_to_a_module_that_the_scenario_keeps_is_trained_on(tmp_path):
    shutil.copy(GAMES, tmp_path / "walks.py")
    (tmp_path / "shop.py").write_text(
        "import rates, walks\n"
        "class Shop(walks.Clocked):\n"
        "    def __init__(self): super().__init__(); self.rates = rates\n"
        "    def wage(self): return self.rates.WAGE\n"
    )
    for wage in (1, 50):
        (tmp_path / "rates.py").write_text(f"WAGE = {wage}")
        run = marltui.launch(*BRIEF, *own("Shop", tmp_path / "shop.py"), "experiment.max_n_iters=2")
        assert run.wait()["simulator"] == {"compiled": True, "reason": None, "audited_steps": 7}
        assert run.metrics()[-1]["return/agents"] == 4 * wage
