from pathlib import Path

import pytest
import torch

from marltui.errors import MarltuiError
from marltui.learner.checkpoints.serialization import load_state
from marltui.learner.tensors import leaves
from marltui.runs.state.records import State
from tests.learner.support import assert_identical, iterate, make_trainer, weights_of
from tests.support import TINY, game, marltui, marltui_json

FAULTY = f"model={Path(__file__).parents[2] / 'games' / 'models.py'}:Faulty"


def poisoned(what, steps, value="nan"):
    settings = {"what": what, "steps": str(steps).replace(" ", ""), "value": f"'{value}'"}
    return [*game("Poisoned"), *(f"task.kwargs.{key}={x}" for key, x in settings.items())]


def traced(row):
    return [key.split("/", 2)[2] for key in row if key.startswith("non_finite/agent/")]


def all_finite(state):
    return all(x.isfinite().all() for x in leaves(state) if isinstance(x, torch.Tensor))


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
@pytest.mark.parametrize(("what", "value"), [("observation", "nan"), ("reward", "-inf")])
def test_a_lone_bad_value_from_the_env_costs_one_batch(algorithm, what, value):
    trainer = make_trainer(f"algorithm={algorithm}", *poisoned(what, [6], value))
    rows = iterate(trainer, 3)
    assert list(map(traced, rows)) == [[], [f"{what}/agent_1"], []]
    assert all_finite(trainer.state_dict())
    assert trainer.incidents.in_a_row == 0


@pytest.mark.parametrize("fused", [True, False])
def test_a_lone_bad_update_is_skipped_with_its_running_statistics(fused):
    trainer = make_trainer(
        *game("Poisoned"),
        FAULTY,
        "model.kwargs.fault=outputs",
        f"experiment.adam_extra_kwargs={{fused:{fused}}}",
    )
    [row] = iterate(trainer)
    trainer.check_finite()
    assert row["skipped_updates/agent"] == 1
    assert traced(row) == ["logits/agent_0", "logits/agent_1"]
    state = trainer.algorithms["agent"].critic.state_dict()
    assert {moments["step"].item() for moments in state["optimizer"].values()} == {3}
    assert all_finite(trainer.state_dict())


@pytest.mark.parametrize("shared", [True, False])
def test_a_bad_gradient_is_traced_to_its_layer_and_agent(shared):
    overrides = [FAULTY, "model.kwargs.fault=gradient", "model.kwargs.times=1000"]
    trainer = make_trainer(
        *game("Poisoned"), *overrides, f"experiment.share_policy_params={shared}"
    )
    assert traced(*iterate(trainer)) == ["gradient of policy.encoder/agent_1"]
    assert all_finite(trainer.state_dict())


def test_a_loss_that_overflows_is_traced_and_changes_no_weight():
    trainer = make_trainer("algorithm=ippo", *poisoned("reward", [1, 2, 3, 4], "1e30"))
    before = [weight.clone() for weight in weights_of(trainer.algorithms["agent"])]
    assert traced(*iterate(trainer)) == ["critic loss/agent_1"]
    assert_identical(weights_of(trainer.algorithms["agent"]), before)
    with pytest.raises(MarltuiError, match="critic loss of agent_1 in group agent"):
        trainer.check_finite()


def test_priorities_stay_finite():
    trainer = make_trainer(
        "algorithm=iql",
        "experiment.off_policy_use_prioritized_replay_buffer=true",
        *game("Poisoned"),
        FAULTY,
        "model.kwargs.fault=outputs",
    )
    assert traced(iterate(trainer, 2)[0]) == ["Q-values/agent_0", "Q-values/agent_1"]
    assert all_finite(trainer.state_dict())


def test_values_that_keep_coming_fail_the_run_and_leave_the_evidence(home):
    overrides = [
        *TINY,
        *poisoned("reward", list(range(9, 30))),
        "experiment.checkpoint_interval=16",
    ]
    done = marltui("launch", "--name", "sick", *overrides, expect=1)
    assert "first appeared in the reward of agent_1 in group agent" in done.stderr

    status = marltui_json("status", "sick")
    assert (status["state"], status["checkpoints"][-1]["iteration"]) == (State.FAILED, 2)
    assert all_finite(load_state(Path(status["checkpoints"][-1]["path"])))
    reward = load_state(home / "sick" / "non-finite")["batch"]["gave"]["reward"]
    assert reward.isnan().any(0).tolist() == [False, True]
    [finding] = marltui_json("doctor", "sick")["findings"]
    assert (finding["rule"], finding["group"], finding["subject"]) == (
        "non_finite",
        "agent",
        "agent_1",
    )
