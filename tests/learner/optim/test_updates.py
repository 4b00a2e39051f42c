import pytest
import torch

from marltui.errors import MarltuiError
from tests.learner.support import iterate, make_trainer, weights_of
from tests.support import game


def run_out_above(group, n_samples):
    """Halfway through the backward pass, when some gradients have been added already."""

    def refuse(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    def check(network, inputs, outputs):
        if len(outputs) > n_samples and outputs.requires_grad:
            outputs.register_hook(refuse)

    group.policy.network.register_forward_hook(check)


def gradients_of(trainer):
    group, seen = trainer.algorithms["agent"], []
    for module in group.modules.values():
        module.optimizer.register_step_pre_hook(
            lambda *_, module=module: seen.append([w.grad.clone() for w in module.weights])
        )
    [row] = iterate(trainer)
    return seen, {key: value for key, value in row.items() if key.startswith("loss/")}


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=mappo", "algorithm.normalize_advantage=true", "algorithm.entropy_coef=0.1"],
        ["algorithm=ippo", "model=gru", "experiment.on_policy_minibatch_size=16"],
        ["algorithm=maddpg", "task.kwargs.actions=box"],
        ["algorithm=isac"],
        ["algorithm=qmix", "experiment.off_policy_use_prioritized_replay_buffer=true"],
    ],
    ids=lambda overrides: overrides[0],
)
def test_a_split_minibatch_gives_the_same_gradients(overrides):
    """Agents leave and join in this game, so the pieces count for different shares."""
    common = [*game("Everything"), "experiment.off_policy_n_optimizer_steps=1", *overrides]
    whole = gradients_of(make_trainer(*common))
    trainer = make_trainer(*common)
    run_out_above(trainer.algorithms["agent"], 2)
    torch.testing.assert_close(gradients_of(trainer), whole, rtol=1e-4, atol=1e-6)
    assert trainer.algorithms["agent"].updater.pieces >= 2


def test_no_room_for_one_sample_is_a_plain_error():
    trainer = make_trainer(*game("Everything"))
    run_out_above(trainer.algorithms["agent"], 0)
    with pytest.raises(MarltuiError, match="no room to train group agent"):
        iterate(trainer)


@pytest.mark.gpu
def test_a_gpu_that_really_runs_out_goes_on():
    trainer = make_trainer(
        "experiment.train_device=cuda",
        "model.num_cells=[4096]",
        "experiment.on_policy_collected_frames_per_batch=40000",
        "experiment.on_policy_n_envs_per_worker=10000",
        "experiment.on_policy_minibatch_size=40000",
    )
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(2 * 2**30 / total)
    try:
        [row] = iterate(trainer)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert row["minibatch_pieces/adversary"] >= 2
    assert all(weight.isfinite().all() for weight in weights_of(trainer.algorithms["adversary"]))


def test_running_out_once_leaves_the_minibatch_whole():
    trainer, faults = make_trainer(*game("Everything")), [torch.OutOfMemoryError()]

    def fail_once(network, inputs, outputs):
        if outputs.requires_grad and faults:
            raise faults.pop()

    trainer.algorithms["agent"].policy.network.register_forward_hook(fail_once)
    assert "minibatch_pieces/agent" not in iterate(trainer)[0]
    assert not faults


def test_adam_takes_foreach():
    fused = iterate(make_trainer(), 2)[-1]
    foreach = iterate(make_trainer("experiment.adam_extra_kwargs={foreach:true}"), 2)[-1]
    assert foreach["loss/agent/critic"] == pytest.approx(fused["loss/agent/critic"], rel=1e-3)
