"""The advice on sharing, on games whose right partition is known."""

import time

import pytest

from marltui.health.doctor import diagnose
from marltui.health.history import History
from marltui.runs.run import Run
from tests.learner.support import make_trainer
from tests.support import game

BATCHES = [
    f"experiment.{kind}_policy_{key}"
    for kind in ("on", "off")
    for key in ("collected_frames_per_batch=400", "n_envs_per_worker=20")
] + ["experiment.on_policy_minibatch_size=200"]


def advice_on(tmp_path, *overrides, iterations=10):
    trainer, history = make_trainer(*BATCHES, *overrides), History({})
    for iteration in range(1, iterations + 1):
        history.add(iteration, row := trainer.iterate(lambda: None, time.monotonic))
    groups = {name: group.spec.agents for name, group in trainer.algorithms.items()}
    findings = diagnose(Run(tmp_path / "otter"), trainer.config.plain(), history, groups)
    return row, [each for each in findings if each.sharing is not None]


@pytest.mark.parametrize("algorithm", ["ippo", "iql", "isac"])
def test_two_hidden_roles_are_found(tmp_path, algorithm):
    row, [advice] = advice_on(tmp_path, *game("HiddenRoles"), f"algorithm={algorithm}")
    assert advice.sharing == [["agent_0", "agent_2"], ["agent_1", "agent_3"]]
    assert (
        row["agreement/agent/agent_0/agent_1"] < -0.5 < 0.5 < row["agreement/agent/agent_0/agent_2"]
    )
    assert advice.change == [
        "experiment.share_policy_params.agent=[[agent_0,agent_2],[agent_1,agent_3]]"
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("iterations", [3, 10])
def test_two_hidden_roles_among_six_agents_make_two_blocks(tmp_path, seed, iterations):
    given = [*game("HiddenRoles"), "task.kwargs.n_agents=6", f"seed={seed}"]
    _, advice = advice_on(tmp_path, *given, iterations=iterations)
    roles = [[f"agent_{n}" for n in range(role, 6, 2)] for role in (0, 1)]
    assert [each.sharing for each in advice] in ([roles], *[[]] * (iterations == 3))


def test_agents_that_must_differ_are_told_apart_from_those_that_must_agree(tmp_path):
    row, [advice] = advice_on(tmp_path, *game("Specialise"), iterations=3)
    assert (advice.sharing, row["agreement/agent"] < -0.3) == (False, True)
    row, advice = advice_on(tmp_path, *game("Synchronise"), iterations=3)
    assert (advice, row["agreement/agent"] > 0.3) == ([], True)


@pytest.mark.parametrize("roles", [0, 1], ids=["noise", "one role"])
def test_neither_noise_nor_a_common_aim_suggests_a_split(tmp_path, roles):
    row, advice = advice_on(tmp_path, *game("HiddenRoles"), f"task.kwargs.roles={roles}")
    assert advice == []
    assert abs(row["agreement/agent"] - roles * 0.8) < 0.3


def test_agents_that_have_come_to_act_alike_are_advised_to_merge(tmp_path):
    def advice(snd, gain):
        history = History({})
        for n in range(60):
            row = {"return/red": gain * min(n, 10), "return_std/red": 1, "episodes": 100}
            history.add(n + 1, row | {"snd/red": snd, "frames": n})
        config = make_trainer().config.plain()
        found = diagnose(Run(tmp_path / "otter"), config, history, {"red": ["a", "b"]})
        return [each.sharing for each in found if each.sharing is not None]

    assert (advice(0.01, 1), advice(0.3, 1), advice(0.01, 0)) == ([True], [], [])
