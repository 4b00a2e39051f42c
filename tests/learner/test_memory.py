import pytest
import torch

from marltui.errors import UsageError
from marltui.learner.memory import forecaster, needs
from marltui.learner.memory.ledger import peak_bytes
from marltui.learner.tensors import leaves
from marltui.runs.state.forecast import Plan
from marltui.tui.draw.forecast import forecast_lines
from tests.learner.support import collect, iterate, make_trainer, share
from tests.support import EXAMPLES, game, marltui, marltui_json


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_the_ledger_counts_what_is_held_at_once(device):
    given = torch.ones(1000, device=device)

    def compute():
        for _ in range(5):
            (given.view(10, 100) + 1 + 1).add_(1)

    assert peak_bytes(compute) == 8000


@pytest.mark.parametrize(
    "overrides",
    [
        [
            "algorithm=masac",
            "model=cnn",
            "model.cnn_num_cells=[4]",
            "experiment.share_policy_params=false",
        ],
        ["algorithm=qmix", "model=lstm", "task.kwargs.has_state=true"],
    ],
)
def test_the_forecast_has_the_real_sizes_and_allocates_no_network(overrides, monkeypatch):
    trainer = make_trainer(
        *game("Everything"), "task.max_steps=2", "experiment.max_n_iters=2", *overrides
    )
    devices, make_algorithms = [], needs.make_algorithms
    monkeypatch.setattr(
        needs, "make_algorithms", lambda *a: devices.append(a[2].type) or make_algorithms(*a)
    )
    plan, group = trainer.forecaster.plan(trainer.config), trainer.algorithms["agent"]
    assert set(devices) == {"meta"}
    assert plan.groups["agent"].policy_parameters == group.policy.n_parameters
    assert plan.shared.host["weights"] < plan.unshared.host["weights"]
    assert plan.memory.host_peak == sum(plan.memory.host.values())

    networks = {each for m in group.modules.values() for each in (m.network, m.target)}
    assert plan.memory.host["weights"] == sum(w.nbytes for n in networks for w in n.parameters())
    iterate(trainer, 2)
    assert plan.memory.host["replay"] == group.replay.n_bytes
    batch = sum(column.nbytes for column in leaves(collect(trainer).experience["agent"].rows))
    assert batch < plan.memory.host["batch"] < 3 * batch


def test_a_model_that_needs_real_values_is_planned_on_a_few():
    sizes = []
    for minibatch in (100, 200):
        settings = [
            f"experiment.on_policy_{key}={minibatch}"
            for key in ("minibatch_size", "collected_frames_per_batch")
        ]
        trainer = make_trainer("model=gnn", "critic_model.num_cells=[256]", *settings)
        sizes.append(trainer.forecaster.forecast(trainer.config).host["activations"])
    assert 1.7 < sizes[1] / sizes[0] < 2.5


def test_a_switch_that_will_not_fit_warns_and_names_the_way_back(monkeypatch):
    trainer = make_trainer("model.num_cells=[2048,2048]")
    trainer.forecaster._base = 2**29  # a learner's, since this process has run other tests
    room = trainer.forecaster.forecast(trainer.config).host_peak + 2**20
    monkeypatch.setattr(forecaster, "memory_limit", lambda: room)
    assert trainer.forecaster.consult(trainer.config)[1] == []
    prepared = share(trainer, False, "adversary")
    [warning] = prepared.details["warnings"]
    assert "of host memory" in warning
    assert "Try experiment.share_policy_params=true (" in warning
    assert warning in prepared.outcome


def test_plan_takes_a_gpu_that_is_not_here_and_leaves_no_run(home):
    overrides = [
        "experiment.train_device=cuda:63",
        "experiment.off_policy_memory_size=1e12",
        "experiment.max_n_iters=null",
        "experiment.max_n_frames=1e12",
    ]
    plan = marltui_json("plan", "--config", EXAMPLES / "qmix_own_model.yaml", *overrides)
    memory = plan["memory"]
    assert memory["gpu_peak"] == sum(memory["gpu"].values()) > memory["gpu"]["weights"] > 0
    assert memory["gpu_room"] is None
    assert memory["host_peak"] > memory["host"]["replay"] > 1e12
    assert "Try experiment.buffer_device=disk (" in plan["warnings"][0]
    assert not home.exists()
    assert "Did you mean" in marltui("plan", "experiment.lrr=1", expect=2).stderr


def test_groups_on_gpus_of_their_own_are_planned_by_device():
    together = marltui_json("plan", "experiment.train_device=cuda:62")["memory"]
    apart = ["experiment.train_device=cuda:62", "groups.agent.train_device=cuda:63"]
    plan = Plan.model_validate(marltui_json("plan", *apart))
    assert list(plan.memory.sides) == ["cuda:62", "cuda:63", "host"]
    weights = [plan.memory.sides[gpu].parts["weights"] for gpu in ("cuda:62", "cuda:63")]
    assert weights == [4 * sum(plan.groups[x].parameters.values()) for x in ("adversary", "agent")]
    assert sum(weights) == together["gpu"]["weights"]
    lines = ["".join(text for text, _ in line) for line in forecast_lines(plan.memory, 120)]
    assert [line.split()[0] for line in lines[::2]] == ["cuda:62", "cuda:63", "Host"]
    with pytest.raises(UsageError, match=r"groups\.agent\.train_device=cuda:63: there is no such"):
        make_trainer("groups.agent.train_device=cuda:63")


@pytest.mark.gpu
def test_a_group_trains_on_its_own_device():
    trainer = make_trainer("groups.agent.train_device=cuda")
    assert iterate(trainer, 6)[-1]["update_ratio/agent/policy"] > 0
    devices = {name: x.policy.weights[0].device.type for name, x in trainer.algorithms.items()}
    assert devices == {"adversary": "cpu", "agent": "cuda"}
